"""`fifojoin demo`: simulated traffic, an embedded broker, the real worker and the reference trainer."""

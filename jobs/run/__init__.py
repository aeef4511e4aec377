"""`fifojoin run`: the service."""

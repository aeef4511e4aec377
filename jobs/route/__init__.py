"""`fifojoin route`: the router."""

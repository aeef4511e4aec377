"""`fifokv serve`: a store, its replicas and its ports, put together."""

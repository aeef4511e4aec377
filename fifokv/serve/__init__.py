"""A store's tables behind the Redis protocol. The engine does not know of this layer."""

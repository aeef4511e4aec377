"""One process that owns some partitions, and runs both consumers and the emitter for them."""

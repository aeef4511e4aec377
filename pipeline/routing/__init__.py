"""Actions that are partitioned unlike the features, on their way to the right partition."""

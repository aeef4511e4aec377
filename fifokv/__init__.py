"""A write-once store for large values that expires whole files."""

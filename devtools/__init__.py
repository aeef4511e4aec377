"""Real servers for tests, benchmarks and local trials. Not part of the distribution."""

"""What a running job tells Prometheus."""

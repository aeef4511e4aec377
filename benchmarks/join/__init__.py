"""The join from real Kafka to durable output, beside its peers and the bare loop."""

"""The join: job file, record formats, rules, Kafka, output and metrics."""

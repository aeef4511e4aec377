"""A fifokv table kept equal to a Kafka topic, which is the binlog that its replicas share."""

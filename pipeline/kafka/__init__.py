"""Everything that talks to Kafka on the way in."""

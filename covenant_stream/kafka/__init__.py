"""The gate between Kafka topics."""

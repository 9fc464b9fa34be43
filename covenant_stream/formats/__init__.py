"""Reads Avro, Protobuf and change events into the JSON values that the judge knows."""

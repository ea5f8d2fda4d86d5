"""Rowtide beside its peers: one Kafka, the same Avro input, the same guarantee, and every output checked."""

"""Tuples as records of the log: their headers, their partitions, their rules and their decoding."""

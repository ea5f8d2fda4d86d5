"""Injects faults into a whole running site, and checks that nothing is lost, repeated or reordered."""

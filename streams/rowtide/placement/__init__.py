"""Policies, the log of the queries that they cover, and the copies that are made to meet their goals."""

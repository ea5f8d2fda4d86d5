"""Connectors for foreign tables, which are asked when they are queried."""

"""Finds who can answer for each table of a query, and picks the best copy."""

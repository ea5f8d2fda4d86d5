"""The tables of the database `system` that are worked out when they are asked for."""

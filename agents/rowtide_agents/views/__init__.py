"""The agents that keep materialized views."""

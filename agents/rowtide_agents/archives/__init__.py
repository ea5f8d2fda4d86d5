"""The agents that write archives."""

"""What processes tell each other through the log."""

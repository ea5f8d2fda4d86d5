"""Users' functions as producers. Queries ask them, and they answer, through the log."""

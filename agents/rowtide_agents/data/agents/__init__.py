"""The agents. Each module says when its agent next has work, and does some of that work."""

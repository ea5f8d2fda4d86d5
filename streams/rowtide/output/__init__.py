"""The forms in which answers leave: Arrow, dicts, pandas and JSON."""

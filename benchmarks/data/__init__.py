"""Data management under a grid's mix of work, on a large catalog and with real files."""

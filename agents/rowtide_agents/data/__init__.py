"""Data management: files in datasets, and rules that say where their copies are kept."""

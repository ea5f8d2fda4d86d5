"""Data management: files in datasets, and rules that say where their copies are kept."""

from rowtide_agents.data.manager import DataManager

__all__ = ["DataManager"]

"""The grants that the manual gives a scheduler."""

from tests.manual import blocks

SCHEDULER = blocks("admit-jobs", "sql")[0]

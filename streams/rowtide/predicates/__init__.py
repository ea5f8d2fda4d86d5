"""Conditions as sets of rows, so that one can be proved to imply or to contradict another."""

from rowtide.predicates.predicate import EVERYTHING, NOTHING, UNKNOWN, Predicate
from rowtide.predicates.values import Range, Values

__all__ = ["EVERYTHING", "NOTHING", "UNKNOWN", "Predicate", "Range", "Values"]

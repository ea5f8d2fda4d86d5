"""Finds the producer whose source a row is in, or is to be written to."""

import numpy as np
import pyarrow as pa

from rowtide.errors import PublishRefused, Refusal
from rowtide.mediation.roster import Member, Roster
from rowtide.predicates.matching import matching
from rowtide.sql.conditions import Condition, columns_named, satisfied
from rowtide.sql.dialect import parse_one
from rowtide.sql.duck import Duck
from rowtide_schemas.arrays import Mask
from rowtide_schemas.schema import RecordSchema

_MOST_REFUSALS = 2000


def homes(roster: Roster, rows: pa.RecordBatch, duck: Duck) -> dict[Member, Mask]:
    """The rows of each producer that has any. Refuses a row that has none, or several. This blocks."""
    table, found, counts = roster.table, {}, np.zeros(len(rows), np.int64)
    for producer in roster.producers:
        if (held := holds(producer, rows, table.definition.schema, duck)).any():
            found[producer] = held
            counts += held

    def refusal(row: int) -> Refusal:
        names = [producer.entry.name for producer, held in found.items() if held[row]]
        whose = f"both {names[0]} and {names[1]}, which are producers" if names else "no producer"
        return Refusal("row", row + 1, None, f"it satisfies the predicate of {whose} of {table.name}", b"")

    if homeless := np.flatnonzero(counts != 1)[:_MOST_REFUSALS].tolist():
        raise PublishRefused(list(map(refusal, homeless)), "Nothing was written.")
    return found


def holds(producer: Member, rows: pa.RecordBatch, schema: RecordSchema, duck: Duck) -> Mask:
    """The rows that satisfy its predicate. This blocks."""
    if producer.predicate.plain.is_exact:
        return matching(producer.predicate, rows)
    condition = Condition(f"({producer.entry.where}) IS TRUE", "", judged_columns(producer, schema))
    return satisfied(duck, [condition], rows, schema)[0]


def judged_columns(producer: Member, schema: RecordSchema) -> tuple[str, ...]:
    if producer.predicate.plain.is_exact:
        return tuple(producer.predicate.columns)
    return columns_named(parse_one(str(producer.entry.where)).tree, schema) or schema.names[:1]

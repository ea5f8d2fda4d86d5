"""How far the stream has been read, and what each table was like when it was last seen."""

import json
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import NamedTuple, Self

from rowtide.connectors.progress import dump_position, load_position
from rowtide_connectors.postgres.tables import Table


class Copy(NamedTuple):
    """A table that has had its snapshot. It is a few digests, since every commit stores it."""

    oid: int
    since: int
    """The snapshot has every transaction whose commit is before this LSN."""
    counts: Sequence[int]
    facts: str
    altered: str
    files: str
    hidden: Sequence[int]
    """The places of the columns that were left out."""

    @classmethod
    def of(cls, table: Table, since: int) -> Self:
        counts, chosen = [len(each) for each in _facts(table)], {each.name for each in table.shape.columns}
        hidden = [at for at, each in enumerate(table.attributes) if each.is_sent and each.name not in chosen]
        files = _digest([leaf.file for leaf in table.leaves])
        facts = _digest_of_first(table, counts)
        return cls(table.oid, since, counts, facts, _digest(table.altered), files, hidden)

    def holds_for(self, table: Table) -> bool:
        """Whether the stream tells of every change to its rows since."""
        now = self.of(table, self.since)
        # VACUUM FULL and TRUNCATE only change its files. ALTER COLUMN ... USING changes the columns as well.
        is_rewritten = now.files != self.files and now.altered != self.altered
        added = (
            fact for facts, count in zip(_facts(table), self.counts, strict=True) for fact in facts[count:]
        )
        return (
            _digest_of_first(table, self.counts) == self.facts
            and not is_rewritten
            and not any(fact.changes_rows for fact in added)
        )

    def revealed(self, table: Table) -> list[str]:
        """The columns that were left out, and are chosen under another name."""
        names = {each.name for at, each in enumerate(table.attributes) if at in self.hidden}
        return [each.name for each in table.shape.columns if each.name in names and table.oid == self.oid]


class Position(NamedTuple):
    system: str
    lsn: int
    """Every transaction whose commit is before it has been given."""
    copies: Mapping[str, Copy]

    @classmethod
    def parse(cls, text: str) -> Self:
        stored = load_position(text)
        return cls(
            stored["system"], stored["lsn"], {name: Copy(*each) for name, each in stored["copies"].items()}
        )

    def __str__(self) -> str:
        return dump_position(**self._asdict())


def lsn_of(text: str) -> int:
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def lsn_text(lsn: int) -> str:
    return "{:X}/{:X}".format(*divmod(lsn, 2**32))


class _Fact(NamedTuple):
    content: object
    changes_rows: bool
    """Whether rows have changed when it is new."""


def _facts(table: Table) -> list[list[_Fact]]:
    """Lists that may grow at their ends. Any other change to them calls for a new snapshot."""
    types = {each.name: each.sql_type for each in table.shape.columns}
    columns = [
        _Fact(
            [each.name, each.type_id, each.modifier, each.is_sent, types.get(each.name)],
            each.is_dropped or (each.name in types and (each.was_filled or not table.shape.key)),
        )
        for each in table.attributes
    ]
    leaves = [
        _Fact(
            [leaf.oid, leaf.link, leaf.membership, table.is_partitioned and leaf.file],
            leaf.was_attached or table.needs_old_rows,
        )
        for leaf in table.leaves
    ]
    return [columns, leaves, [_Fact(label, False) for label in table.labels]]


def _digest_of_first(table: Table, counts: Sequence[int]) -> str:
    facts = [
        [fact.content for fact in each[:count]] for each, count in zip(_facts(table), counts, strict=True)
    ]
    return _digest([table.oid, table.shape.key, facts])


def _digest(content: object) -> str:
    return blake2b(json.dumps(content).encode(), digest_size=5).hexdigest()

"""Works out a producer's entry from what a statement says and from what its source turns out to hold."""

import asyncio
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Self

from pydantic import BaseModel

from rowtide.catalog.producers import Producer, Role
from rowtide.connectors.events import Shape
from rowtide.connectors.finding import kinds
from rowtide.connectors.lifecycle import set_options
from rowtide.connectors.naming import own_column_name
from rowtide.errors import ConnectorError, QueryError
from rowtide.mediation.links import Connections
from rowtide.predicates import Predicate
from rowtide.predicates.reading import predicate_of
from rowtide.sql.conditions import columns_named, condition_columns
from rowtide.sql.dialect import literal, parse_one
from rowtide.sql.duck import Duck
from rowtide.tolerance import shown_seconds
from rowtide_schemas.errors import suggestion
from rowtide_schemas.options import options_of
from rowtide_schemas.schema import Column, RecordSchema
from rowtide_schemas.table import Duration, TableDefinition, check_name

_RENAMING = "column."


class _Timing(BaseModel, frozen=True):
    timeout: Duration = timedelta(seconds=30)
    staleness: Duration | None = None


@dataclass(frozen=True)
class Sketch:
    """A producer or a replica that has yet to be fitted to its table."""

    entry: Producer
    renamings: Mapping[str, str]
    """The source's names for columns, by the table's in lower case."""

    @classmethod
    def of(
        cls, name: str, role: Role, given: Mapping[str, Any], where: str | None, creator: str | None
    ) -> Self:
        check_name(role, name)
        options = set_options(given)
        if not (connector := options.pop("connector", None)):
            raise QueryError(f"Give the option connector, as one of: {', '.join(kinds('foreign'))}.")
        own = {each: options.pop(each, None) for each in _Timing.model_fields}
        timing = options_of("Producers", _Timing, own, QueryError)
        if timing.timeout <= timedelta():
            raise QueryError("Option timeout: give more than no time, as in '30s'.")
        if (timing.staleness is None) == (role == "replica"):
            raise QueryError(
                "Rowtide cannot tell how far behind a replica is. Promise it, as in staleness = '5 minutes'."
                if role == "replica"
                else "Only a replica has the option staleness."
            )
        renamed = [each for each in options if each.startswith(_RENAMING)]
        renamings = {each.removeprefix(_RENAMING): str(options.pop(each)) for each in renamed}
        entry = Producer(
            id=uuid.uuid4().hex,
            name=name,
            table_id="",
            role=role,
            connector=str(connector).lower(),
            options=options,
            where=where,
            columns={},
            timeout=timing.timeout.total_seconds(),
            staleness=(timing.staleness or timedelta()).total_seconds(),
            creator=creator,
        )
        return cls(entry, renamings)

    async def shape(self, connections: Connections, declared: Sequence[Column]) -> Shape:
        expected = [replace(each, name=self.renamings.get(each.name.lower(), each.name)) for each in declared]
        try:
            async with asyncio.timeout(self.entry.timeout):
                return await connections.ask(self.entry, lambda plugin: plugin.describe(expected))
        except TimeoutError:
            raise ConnectorError(
                f"The {self.entry} timed out after {shown_seconds(self.entry.timeout)}."
            ) from None
        except ConnectorError as error:
            raise ConnectorError(f"The {self.entry} cannot be read. {error}") from None

    def columns_of(self, shape: Shape) -> list[Column]:
        """For a table that declares none. They allow NULL, since a later producer's may."""
        ours = {self._own_name(name, shape): name for name in self.renamings}
        columns, theirs = list[Column](), dict[str, str]()
        for each in shape.columns:
            name = ours.get(each.name) or own_column_name(each.name)
            if (first := theirs.setdefault(name.lower(), each.name)) != each.name:
                raise QueryError(
                    f"The columns {first} and {each.name} of the {self.entry} would both be {name} here. "
                    f"Give one another name, as in {_RENAMING}other = {literal(first)}."
                )
            columns.append(Column(name, each.avro, has_default=True))
        return columns

    def fitted(
        self,
        table: TableDefinition,
        shape: Shape,
        duck: Duck,
        chosen: Sequence[str] = (),
        original: Producer | None = None,
    ) -> Producer:
        """`chosen` has the columns that a replica is said to hold. This blocks."""
        predicate = checked_predicate(self.entry.where, table.schema, duck)
        wheres = [self.entry.where, original.where if original else None]
        pinned = predicate.pinned() | predicate_of(wheres[1], table.schema, duck).pinned()
        for name in self.renamings:
            table.column(name)
        found = {name: self._own_name(name, shape) for name in chosen or table.schema.names}
        columns = {name: own for name, own in found.items() if own}
        judged = [
            name
            for each in filter(None, wheres)
            for name in columns_named(parse_one(each).tree, table.schema)
        ]
        for name in (*chosen, *judged) if original else table.schema.names:
            if name not in columns and name not in pinned:
                nearby = suggestion(name, (each.name for each in shape.columns))
                raise QueryError(
                    f"The {self.entry} has no column {name}.{nearby} "
                    f"Give its name there, as in {_RENAMING}{name} = '...', or its one value in WHERE."
                )
        if not columns or len(set(columns.values())) < len(columns):
            raise QueryError(
                f"The {self.entry} must give {table.name} a column, and give none of them twice."
            )
        ours = {own: name for name, own in columns.items()}
        key = tuple(ours[own] for own in shape.key) if all(own in ours for own in shape.key) else ()
        return self.entry.model_copy(
            update={"columns": columns, "key": key, "original": original.name if original else None}
        )

    def _own_name(self, name: str, shape: Shape) -> str | None:
        wanted, names = self.renamings.get(name.lower(), name), [each.name for each in shape.columns]
        alike = [each for each in names if wanted.lower() in (each.lower(), own_column_name(each).lower())]
        if wanted not in names and len(alike) > 1:
            raise QueryError(
                f"{name} could be {alike[0]} or {alike[1]}. Say which, as in {_RENAMING}{name} = '...'."
            )
        if not alike and name.lower() in self.renamings:
            raise QueryError(f"The {self.entry} has no column {wanted}.{suggestion(wanted, names)}")
        return wanted if wanted in names else next(iter(alike), None)


def checked_predicate(where: str | None, schema: RecordSchema, duck: Duck) -> Predicate:
    """This blocks."""
    if where is not None:
        condition_columns(duck, parse_one(where).tree, schema, "A predicate")
    if not (predicate := predicate_of(where, schema, duck)).cases:
        raise QueryError(f"No row can satisfy {where}.")
    return predicate

"""The subjects `database.table-value` and `-key`: a table's own schemas, and those of its producers.

Only the producers' are stored here. The table's own are read from its definitions.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from rowtide.catalog.catalog import Catalog
from rowtide.catalog.journal import Draft
from rowtide.catalog.subjects import Code, Subject, SubjectError, Version
from rowtide.catalog.table import CLOCK_SKEW_SECONDS, Table, belongings_prefix
from rowtide.errors import IncompatibleSchema, LimitExceeded, SchemaError
from rowtide_schemas.compatibility import Compatibility
from rowtide_schemas.keys import check_key_schema
from rowtide_schemas.producers import accommodating, equivalent
from rowtide_schemas.schema import RecordSchema
from rowtide_schemas.table import TableDefinition, TableName

Part = Literal["value", "key"]
PARTS: tuple[Part, ...] = ("value", "key")

_MAX_SCHEMAS = 1000
_MAX_SCHEMA_BYTES = 32 * 1024**2


@dataclass(frozen=True)
class TableSubject:
    """Lookups answer from memory. Schemas are given normalized."""

    catalog: Catalog
    table: Table
    part: Part

    @classmethod
    def named(cls, catalog: Catalog, name: str) -> Self | None:
        """An adopted table owns no subject: its topic's stays with whoever writes that."""
        for part in PARTS:
            database, _, table_name = name.removesuffix(f"-{part}").partition(".")
            table = catalog.find(TableName(database, table_name))
            if (
                table
                and not (table.adoption or table.is_foreign)
                and (found := cls(catalog, table, part)).name == name
            ):
                return found
        return None

    @property
    def name(self) -> str:
        return f"{self.table.name.topic}-{self.part}"

    def read(self) -> Subject:
        """Its latest is the table's own schema, so a client that asks for that loses no column."""
        own = self.table.versions if self.part == "value" else ()
        events = [(position, version.schema_id) for position, version in enumerate(own, 1)]
        events += [(each["after"], each["schema_id"]) for each in self.catalog.journal.get(self._key) or ()]
        ids = dict.fromkeys(schema_id for _, schema_id in sorted(events, key=lambda event: event[0]))
        subject = Subject(self.name, [Version(number, each) for number, each in enumerate(ids, 1)])
        return subject._replace(preferred=subject.holding(self.table.schema_id) if own else None)

    def lookup(self, text: str) -> Version | None:
        subject = self.read()
        if (found := subject.holding(self.catalog.registry.find(text))) or self.part == "key":
            return found
        try:
            writer = RecordSchema.parse(text)
        except SchemaError:
            return None
        alike = (each for each in self.table.versions if equivalent(each.definition.schema, writer))
        return subject.holding(next((version.schema_id for version in alike), None))

    def accommodate(self, text: str) -> TableDefinition:
        """What the table must be to take this schema, which is mostly what it is. IncompatibleSchema."""
        history = [version.definition for version in self.table.versions]
        try:
            if self.part == "value":
                return accommodating(history, RecordSchema.parse(text))
            if history[-1].key:
                check_key_schema(text, history[-1].key_columns)
            return history[-1]
        except SchemaError as error:
            reason = str(error).rstrip(".")
            raise IncompatibleSchema(f"The schema does not suit {self.table.name}: {reason}.") from None

    async def register(
        self, text: str, approve: Callable[[TableDefinition, TableDefinition], None]
    ) -> Version:
        """The version that holds the schema. `approve` sees the table before and after, and may raise."""

        def add(draft: Draft) -> None:
            now = self._current()
            definition = now.accommodate(text)
            grows = definition != now.table.definition
            approve(now.table.definition, definition)
            self.catalog.redefine(draft, now.table, definition)
            is_own = grows and equivalent(definition.schema, RecordSchema.parse(text))
            if not is_own and not now.lookup(text):
                earlier = draft.get(self._key) or ()
                self._require_room([*(self.catalog.registry.text(e["schema_id"]) for e in earlier), text])
                schema_id = self.catalog.registry.include(draft, text)
                entry = {"schema_id": schema_id, "after": len(now.table.versions) + grows}
                draft.set(self._key, [*earlier, entry])

        # A short schema can take seconds to judge, so what will be refused is refused off the loop.
        approve(self.table.definition, await asyncio.to_thread(self.accommodate, text))
        known = self.lookup(text)
        await self.catalog.journal.change(add)
        if not known:
            # A record counts only if it is appended after its schema was, by another broker's clock.
            await asyncio.sleep(CLOCK_SKEW_SECONDS)
        version = self._current().lookup(text)
        assert version, "a table's subject loses no version"
        return version

    async def set_compatibility(self, mode: Compatibility | None) -> None:
        def alter(table: TableDefinition) -> TableDefinition:
            return replace(table, options=table.options.updated({"compatibility": mode}))

        try:
            await self.catalog.alter_table(self.table.name, alter)
        except SchemaError as error:
            raise SubjectError(Code.BAD_COMPATIBILITY, f"{self.name} is a table's subject. {error}") from None

    def _require_room(self, texts: Sequence[str]) -> None:
        """Whoever may publish may register, and every process holds the whole catalog for ever."""
        if len(texts) > _MAX_SCHEMAS or sum(map(len, texts)) > _MAX_SCHEMA_BYTES:
            raise LimitExceeded(
                f"The producers of {self.table.name} may register {_MAX_SCHEMAS:,} schemas, of "
                f"{_MAX_SCHEMA_BYTES // 1024**2} MiB in all. Use one that {self.name} has."
            )

    def _current(self) -> "TableSubject":
        return TableSubject(self.catalog, self.catalog.current(self.table), self.part)

    @property
    def _key(self) -> str:
        return f"{belongings_prefix(self.table.id)}{self.part}-schemas"

"""Faust topics that stand for tables."""

import asyncio
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import faust
from faust.types import ModelT

from rowtide.access.sight import narrowed
from rowtide.catalog import Table
from rowtide.errors import InputError, QueryError, SettingsError
from rowtide.output.forms import Row
from rowtide.publishing.outgoing import Outgoing
from rowtide.publishing.rows import as_dict
from rowtide_schemas.conform import conform
from rowtide_schemas.errors import suggestion
from rowtide_schemas.keys import encode_keys


class TableTopic(faust.Topic):
    """An event's key is the primary key's value, or a tuple of them. Its timestamp is the tuple's `_ts`."""

    def __init__(self, app: Any, *, deletes: bool = False, create: str | None = None, **options: Any) -> None:
        value_type = options.get("value_type")
        if not (value_type is None or _is_model(value_type) or dataclasses.is_dataclass(value_type)):
            raise SettingsError(f"value_type must be a faust.Record or a dataclass, not {value_type!r}.")
        super().__init__(app, **options)
        self.deletes = deletes
        self.create = create

    @property
    def table(self) -> Table:
        """As it is now. Only a running app knows."""
        table: Table = self.app.producer.home.table(self.get_topic_name())
        return table

    def require_columns(self, table: Table) -> None:
        """A misspelt field would fail every event, or be left at its default in each."""
        columns = table.definition.schema.names
        for name in _fields(self.value_type) or ():
            if name not in columns:
                raise SettingsError(
                    f"{self.value_type.__name__} has the field {name}, and {table.name} has no such column."
                    f"{suggestion(name, columns)}"
                )

    async def send(self, **message: Any) -> asyncio.Future[Any]:
        """Queue a row, or with `value=None` the delete of `key`. The result is done once that is durable."""
        sent = self.send_soon(**message)
        await self.app.producer.wait_for_room()
        return sent

    def send_soon(
        self, *, key: Any = None, value: Any = None, callback: Callable[[Any], Any] | None = None, **_: Any
    ) -> asyncio.Future[Any]:
        table, event = self.table, faust.current_event()
        if table.read_only_reason:
            raise QueryError(table.read_only_reason)
        if event is not None and value is event.message.value:  # Forwarding passes on the record's bytes.
            key, value = event.key if key is event.message.key else key, event.value
        content = _delete(table, key) if value is None else _row(table, value)
        sent: asyncio.Future[Any] = self.app.producer.send_tuple(self.get_topic_name(), content, callback)
        return sent

    def derive_topic(self, **options: Any) -> Any:
        """The topic of a group_by or a through is no table, and its keys may be anything that JSON holds."""
        plain = self.app.topic(
            self.get_topic_name(), key_serializer="json", value_serializer="json", value_type=self.value_type
        )
        return plain.derive_topic(**options)

    def _clone_args(self) -> Mapping[str, Any]:
        return {**super()._clone_args(), "deletes": self.deletes}


def typed(row: Row, value_type: Any) -> Any:
    """A row as the agent asked for it. The type may leave columns out."""
    fields = _fields(value_type)
    return row if fields is None else value_type(**{name: row[name] for name in fields if name in row})


def _fields(value_type: Any) -> Iterable[str] | None:
    if _is_model(value_type):
        return list(value_type._options.fields)
    if isinstance(value_type, type) and dataclasses.is_dataclass(value_type):
        return [field.name for field in dataclasses.fields(value_type) if field.init]
    return None


def _is_model(value_type: Any) -> bool:
    return isinstance(value_type, type) and issubclass(value_type, ModelT)


def _row(table: Table, value: Any) -> Row:
    row = as_dict(_without_models(value))
    if not isinstance(row, dict):
        raise InputError(
            f"A row for {table.name} is a dict, a dataclass or a Record, not a {type(value).__name__}."
        )
    return row


def _without_models(value: Any) -> Any:
    if isinstance(value, ModelT):
        return {name: _without_models(getattr(value, name)) for name in value._options.fields}
    return [_without_models(item) for item in value] if isinstance(value, list) else value


def _delete(table: Table, key: Any) -> Outgoing:
    definition = table.definition
    if not definition.key:
        raise InputError(f"{table.name} has no key, so nothing can be deleted from it. Send a value.")
    values = key if isinstance(key, tuple | list) else (key,)
    if len(values) != len(definition.key):
        raise InputError(f"To delete from {table.name}, give key=({', '.join(definition.key)}).")
    row = dict(zip(definition.key, values, strict=True))
    rows, faults = conform([row], narrowed(definition, definition.key).schema, {})
    if faults:
        raise InputError(f"Cannot delete from {table.name}: {faults[0]}.")
    return Outgoing.deletes(encode_keys(rows, definition.key_columns))

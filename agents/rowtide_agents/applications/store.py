"""A part of an application's state, as typed values by text keys."""

from collections.abc import Iterable
from functools import cache
from typing import Any, Generic, TypeVar

from pydantic import ConfigDict, TypeAdapter

from rowtide.arrays import binary
from rowtide.state import State

T = TypeVar("T")

_PAST_ALL_TEXT = b"\xff"


class Store(Generic[T]):
    """It lasts for one step. Values are NamedTuples or plain types, and are kept as JSON."""

    def __init__(self, state: State, name: str, kind: type[T]) -> None:
        self._state = state
        self._prefix = f"{name}/".encode()
        self._adapter: TypeAdapter[T] = _adapter(kind)  # type: ignore[arg-type]
        self._known: dict[str, T | None] = {}
        self._changed: dict[str, T | None] = {}

    def load(self, keys: Iterable[str]) -> None:
        """Fetch many at once, which costs about what one `get` does."""
        if wanted := [key for key in keys if key not in self._known]:
            found = self._state.get(binary([self._prefix + key.encode() for key in wanted])).to_pylist()
            parse = self._adapter.validate_json
            self._known.update(zip(wanted, (each and parse(each) for each in found), strict=True))

    def get(self, key: str) -> T | None:
        if key not in self._known:
            self.load([key])
        return self._known[key]

    def put(self, key: str, value: T | None) -> None:
        """None removes it."""
        self._known[key] = self._changed[key] = value

    def page(self, start: str = "", limit: int | None = None) -> dict[str, T]:
        """From the key `start` on, in order."""
        self.flush()
        low, high = self._prefix + start.encode(), self._prefix + _PAST_ALL_TEXT
        keys, values = self._state.scan(binary([low]), binary([high]), limit=limit)
        found = {
            key.removeprefix(self._prefix).decode(): self._adapter.validate_json(value)
            for key, value in zip(keys.to_pylist(), values.to_pylist(), strict=True)
        }
        self._known.update(found)
        return found

    def flush(self) -> None:
        if changed := self._changed:
            dump = self._adapter.serializer.to_json
            keys = [self._prefix + key.encode() for key in changed]
            self._state.put(binary(keys), binary([None if v is None else dump(v) for v in changed.values()]))
            self._changed = {}


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind, config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))

"""Turns a subscriber's query into its interest, planning and validating each template only once."""

import asyncio
import json
import pickle
from collections.abc import Hashable
from itertools import product
from typing import NamedTuple, Self
from weakref import WeakValueDictionary

from rowtide.access.access import Access
from rowtide.engine import Engine
from rowtide.errors import QueryError
from rowtide.output.spelling import plain_json
from rowtide.sql.dialect import Statement, Subscribe, parse_one, with_user
from rowtide.sql.parameters import Bindings
from rowtide.sql.plan import resolve
from rowtide.sql.source import source
from rowtide.subscriptions.constants import combined, granted_pins, separate
from rowtide.subscriptions.outline import NO_TABLE, outline
from rowtide.subscriptions.template import Interest, Template
from rowtide.subscriptions.workers import Workers

_KEPT_UNUSED = 256


class Query(NamedTuple):
    sql: str
    bindings: Bindings
    database: str

    @classmethod
    def of(cls, statement: Statement, bindings: Bindings, database: str, user: str) -> Self:
        if isinstance(statement.tree, Subscribe) and statement.tree.this:
            statement = parse_one(source(statement.tree.this))
        return cls(with_user(statement, user).text, bindings, database)

    def spelt(self) -> str:
        """The same in every process."""
        return json.dumps([self.sql, plain_json(self.bindings)], sort_keys=True)


class Planner:
    def __init__(self, engine: Engine, workers: Workers) -> None:
        self._duck = engine.batch_duck
        self._workers = workers
        self._templates: WeakValueDictionary[Hashable, Template] = WeakValueDictionary()
        self._recent: dict[Template, None] = {}
        self._validating: dict[Template, asyncio.Task[None]] = {}

    async def interest(self, query: Query, access: Access, account: str) -> Interest:
        shape = outline(query.sql)
        if not (found := resolve(shape.table, "continuous", access, query.database)):
            raise QueryError(NO_TABLE)
        table = found[0]
        sight = access.sight(table)
        parts = separate(shape, query.bindings, (sight or table).definition)
        key = (parts.sql, tuple(parts.pins), _frozen(query.bindings, parts.sql), table, sight)
        if (template := self._templates.get(key)) is None:
            template = self._templates[key] = Template(
                self._duck, access, parts, query.bindings, query.database
            )
            self._validating[template] = self._workers.spawn(self._validate(key, template, account))
        if validating := self._validating.get(template):
            await asyncio.shield(validating)
        pins = combined(parts.pins, granted_pins(sight)) if sight else parts.pins
        return Interest(template, tuple(pins), frozenset(product(*pins.values())), parts.arguments)

    async def _validate(self, key: Hashable, template: Template, account: str) -> None:
        try:
            await self._workers.run(account, template.validate)
        except BaseException:
            del self._templates[key]
            raise
        finally:
            del self._validating[template]
        self._recent[template] = None
        if len(self._recent) > _KEPT_UNUSED:
            del self._recent[next(iter(self._recent))]


def _frozen(bindings: Bindings, sql: str) -> bytes:
    """The values that are left in the SQL, which equal others only if their types do too."""
    try:
        return pickle.dumps([bindings[name] for name in sorted(parse_one(sql).placeholders)])
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise QueryError(f"A parameter is not a plain value: {error}.") from None

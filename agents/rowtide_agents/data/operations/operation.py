"""Makes a function into an operation, whose signature checks its arguments and describes its route."""

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, create_model

from rowtide.errors import InputError
from rowtide_agents.data.catalog.database import Catalog
from rowtide_agents.data.catalog.work import Work
from rowtide_agents.data.operations.actor import Actor
from rowtide_schemas.errors import suggestion

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
M = TypeVar("M", bound=BaseModel)

PAGE_ROWS = 10_000


class Office(NamedTuple):
    catalog: Catalog
    actor: Actor
    has_worker: bool = True
    failure: str | None = None
    """Of any of the agents. Only an operation `with_health` is told of these two."""


@dataclass
class Page(Generic[T]):
    items: list[T]
    after: list[str] | None = None
    """There are more, which the same call gives when it is also given this."""


def page_of(work: Work, kind: type[T], query: sa.Select[Any], after: list[str] | None, *key: Any) -> Page[T]:
    """In the order of the columns in `key`, each of which `kind` has under the same name."""
    if after:
        if len(after) != len(key):
            raise InputError("after must be what the page before gave.")
        query = query.where(key[0] >= after[0], sa.tuple_(*key) > tuple(after))
    items = work.read(kind, query.order_by(*key).limit(PAGE_ROWS))
    return Page(items, [getattr(items[-1], each.name) for each in key] if len(items) == PAGE_ROWS else None)


def checked(model: type[M], given: Mapping[str, Any]) -> M:
    try:
        return model.model_validate(given)
    except ValidationError as invalid:
        errors = invalid.errors()
        # Of the ways to read a value, the one that got furthest says most.
        first = next((each for each in errors if each["type"] == "value_error"), errors[0])
        where = str(first["loc"][0] if first["loc"] else "")
        inner = [part for part in first["loc"][1:] if isinstance(part, str) and part.isidentifier()]
        path = ".".join([where, *(part for part in inner if part not in ("bool", "int", "str"))])[:200]
        nearby = suggestion(where, model.model_fields) if first["type"] == "extra_forbidden" else ""
        key = f" The key is {str(first['input'])[:100]!r}." if first["loc"][-1:] == ("[key]",) else ""
        raise InputError(
            f"{path}: {first['msg'].removeprefix('Value error, ').rstrip('.')}.{nearby}{key}"
        ) from None


class Operation(Generic[P, T]):
    def __init__(
        self, function: Callable[..., T], perform: Callable[..., T], own: int, *, writes: bool
    ) -> None:
        """The first `own` parameters of the function are not the caller's to give."""
        self.name = function.__name__
        self.description = inspect.getdoc(function) or ""
        self.writes = writes
        self.installs: str | None = None
        self.needs_health = False
        whole = inspect.signature(function)
        self.signature = whole.replace(parameters=list(whole.parameters.values())[own:])
        self._perform = perform

    @cached_property
    def arguments(self) -> type[BaseModel]:
        fields: dict[str, Any] = {
            name: (each.annotation, ... if each.default is each.empty else each.default)
            for name, each in self.signature.parameters.items()
        }
        title = self.name.title().replace("_", "")
        return create_model(title, __config__=ConfigDict(extra="forbid"), **fields)

    @cached_property
    def answer(self) -> TypeAdapter[T]:
        return TypeAdapter(self.signature.return_annotation)

    def describing(self, method: F) -> F:
        """Gives a method its name, its text and its parameters, for `help` and for editors."""
        own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
        parameters = [each.replace(annotation=each.empty) for each in self.signature.parameters.values()]
        signature = inspect.Signature([own, *(each for each in parameters if each.name != "after")])
        method.__name__, method.__doc__ = self.name, self.description
        method.__dict__["__signature__"] = signature
        return method

    def bind(self, *arguments: P.args, **keywords: P.kwargs) -> BaseModel:
        given = self.signature.bind(*arguments, **keywords).arguments
        texts = {name: os.fspath(value) for name, value in given.items() if isinstance(value, os.PathLike)}
        return checked(self.arguments, given | texts)

    def perform(self, office: Office, arguments: BaseModel) -> T:
        """It blocks."""
        return self._perform(office, **vars(arguments))

    def __call__(self, office: Office, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        return self.perform(office, self.bind(*arguments, **keywords))


def _in_transaction(function: Callable[..., T], writes: bool, office: Office, /, **arguments: Any) -> T:
    with office.catalog.writing() if writes else office.catalog.reading() as work:
        return function(work, office.actor, **arguments)


def reads(function: Callable[Concatenate[Work, Actor, P], T]) -> Operation[P, T]:
    return Operation(function, partial(_in_transaction, function, False), 2, writes=False)


def writes(function: Callable[Concatenate[Work, Actor, P], T]) -> Operation[P, T]:
    """All or nothing."""
    return Operation(function, partial(_in_transaction, function, True), 2, writes=True)


def inspects(function: Callable[Concatenate[Office, P], T]) -> Operation[P, T]:
    """It opens its own transactions, and may be repeated."""
    return Operation(function, function, 1, writes=False)


def acts(function: Callable[Concatenate[Office, P], T]) -> Operation[P, T]:
    """It opens its own transactions, since no store is waited for within one."""
    return Operation(function, function, 1, writes=True)


def installing(application: str) -> Callable[[Operation[P, T]], Operation[P, T]]:
    """When an admin asks for it, that application is first made if it is missing."""

    def declare(operation: Operation[P, T]) -> Operation[P, T]:
        operation.installs = application
        return operation

    return declare


def with_health(operation: Operation[P, T]) -> Operation[P, T]:
    """Its office says how the agents are."""
    operation.needs_health = True
    return operation

"""The commands add, set, list and remove, for each kind of thing that a centre sets up."""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rowtide_app.cli.accounting import allocations, values
from rowtide_app.cli.accounting.common import run
from rowtide_app.cli.accounting.kinds import ALLOCATION, KINDS, Field, Kind, Row
from rowtide_app.cli.accounting.showing import show
from rowtide_app.cli.common import Format, FormatOption, group, say

if TYPE_CHECKING:
    from rowtide import Result
    from rowtide_agents.accounting.centre import Centre

_MOST_NAMED = 20


def register(app: typer.Typer) -> None:
    for kind in KINDS:
        commands, noun = group(kind.help), kind.noun
        undated = [
            each._replace(default=None, help="Which, if there are several.")
            if each.default == "today"
            else each
            for each in kind.key
        ]
        every = [*kind.key, *kind.fields]
        one = f"{'an' if kind is ALLOCATION else 'a'} {noun}"
        commands.command("add", help=f"Add {one}, unless it exists.")(
            _taking(every, partial(_write, kind, True))
        )
        commands.command(
            "set", help=f"Add or change {one}. What you leave out is kept, and '' clears an option."
        )(_taking(every, partial(_write, kind, False)))
        commands.command("list", help=f"List the {noun}s.")(_listing(kind))
        commands.command("remove", help=f"Remove {one}.")(_taking(undated, partial(_remove, kind)))
        if kind is ALLOCATION:
            allocations.register(commands)
        app.add_typer(commands, name=noun)


def _taking(fields: Sequence[Field], act: Callable[[typer.Context, Row], None]) -> Callable[..., None]:
    """A command with a parameter for each field. `act` gets the values of those that were given."""

    def command(context: typer.Context, **given: Any) -> None:
        present = (field for field in fields if given[field.column] is not None)
        act(context, {field.column: _read(field, given[field.column]) for field in present})

    first = Parameter("context", Parameter.KEYWORD_ONLY, annotation=typer.Context)
    signature = Signature([first, *map(_parameter, fields)])
    command.__annotations__ = {name: each.annotation for name, each in signature.parameters.items()}
    command.__dict__["__signature__"] = signature
    return command


def _parameter(field: Field) -> Parameter:
    kind: Any = list[str] if field.is_repeated else bool if "/" in field.flag else str
    help = field.help + " It can be repeated." * field.is_repeated
    if field.is_argument:
        argument = typer.Argument(metavar=field.flag, help=help)
        return Parameter(field.column, Parameter.KEYWORD_ONLY, annotation=Annotated[kind, argument])
    metavar = field.label.removesuffix("...").partition(" ")[2] or None
    option = typer.Option(field.flag, metavar=metavar, help=help)
    return Parameter(
        field.column, Parameter.KEYWORD_ONLY, default=field.default, annotation=Annotated[kind | None, option]
    )


def _read(field: Field, given: Any) -> Any:
    """None clears the column."""
    if isinstance(given, bool):
        return given
    if field.is_repeated:
        return [values.read(field.flag, field.parse, each) for each in given]
    if given == "" and not (field.is_argument or field.default):
        return None
    return values.read(field.flag, field.parse, given)


def _keys(kind: Kind, given: Row) -> list[Row]:
    """Takes them out of what was given. A repeated argument makes several."""
    keys: list[Row] = [{}]
    for field in (each for each in kind.key if each.column in given):
        value = given.pop(field.column)
        choices = dict.fromkeys(value) if field.is_repeated else [value]
        keys = [key | {field.column: choice} for key in keys for choice in choices]
    return keys


def _write(kind: Kind, only_new: bool, context: typer.Context, given: Row) -> None:
    from rowtide_app.cli.accounting.editing import write

    keys = _keys(kind, given)
    run(context, lambda centre: write(centre, kind, keys, lambda _: given, only_new=only_new), install=True)


def _remove(kind: Kind, context: typer.Context, given: Row) -> None:
    from rowtide_app.cli.accounting.editing import remove

    run(context, lambda centre: remove(centre, kind, _keys(kind, given)))


def _listing(kind: Kind) -> Callable[..., None]:
    def command(context: typer.Context, format: FormatOption = Format.table) -> None:
        order = ", ".join(field.column for field in kind.key)

        async def work(centre: "Centre") -> tuple["Result", list[str]]:
            from rowtide_app.cli.accounting.names import not_set_up

            return await centre.db.latest(f"FROM {kind.table} ORDER BY {order}"), await not_set_up(
                centre, kind
            )

        result, others = run(context, work)
        show(result, format)
        if others:
            more = f" and {len(others) - _MOST_NAMED:,} more" if others[_MOST_NAMED:] else ""
            say(f"In the logs, and not set up: {', '.join(others[:_MOST_NAMED])}{more}.")
        elif not result:
            say(f"There are no {kind.noun}s. Add one with rowtide accounting {kind.noun} add.")

    return command

"""What the data commands share."""

import inspect
import re
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any, Literal, NoReturn

import typer

from rowtide.errors import InputError
from rowtide_app.cli import common
from rowtide_app.cli.common import Target, UsageError, say

if TYPE_CHECKING:
    from rowtide_agents.data import DataManager

DidArgument = Annotated[str, typer.Argument(metavar="DID", help="Its name, as scope:name.")]
MetaOption = Annotated[
    list[str] | None, typer.Option("--meta", metavar="KEY=VALUE", help="Metadata. It can be repeated.")
]
GroupingOption = Annotated[
    Literal["ALL", "DATASET", "NONE"] | None,
    typer.Option(
        metavar="all|dataset|none", case_sensitive=False, help="What is kept together. Default: dataset"
    ),
]
WeightOption = Annotated[
    str | None, typer.Option(metavar="ATTRIBUTE", help="Choose places in proportion to this number.")
]
SourcesOption = Annotated[str | None, typer.Option(metavar="EXPRESSION", help="Copy only from these.")]
CommentOption = Annotated[str | None, typer.Option(metavar="TEXT", help="A note to keep with it.")]

_PLAINER = {
    r"String should match pattern '[^']*'\.": "it has a character that is not allowed there.",
    r"(Input|String|List|Dictionary) should": "it should",
    r"Extra inputs are not permitted": "there is no such key",
    r"Field required": "it is missing",
}


def group(app: typer.Typer, name: str, help: str, commands: Mapping[str, Any]) -> None:
    app.add_typer(inner := common.group(help), name=name)
    for word, command in commands.items():
        inner.command(word)(command)


def sharing(command: Callable[..., None]) -> Callable[..., None]:
    """A parameter that is a dataclass stands for its fields, which are options that commands share."""

    @wraps(command)
    def spread(**given: Any) -> None:
        shared = {
            name: own[name].annotation(**{each: given.pop(each) for each in fields})
            for name, fields in groups.items()
        }
        command(**given, **shared)

    own = inspect.signature(command).parameters
    groups = {
        name: inspect.signature(own[name].annotation).parameters
        for name in own
        if is_dataclass(own[name].annotation)
    }
    every = [each for name in own for each in groups.get(name, {name: own[name]}).values()]
    spread.__dict__["__signature__"] = inspect.Signature(every)
    spread.__annotations__ = {each.name: each.annotation for each in every}
    return spread


@contextmanager
def managing(context: typer.Context, flags: Mapping[str, str] | None = None) -> Iterator["DataManager"]:
    """A command's parameters have the API's names, so a refusal can name the flag. `flags` has the others."""
    from rowtide_agents.data import DataManager

    target: Target = context.obj
    before = signal.signal(signal.SIGTERM, _leave)
    try:
        with target.connect() as db:
            yield DataManager(db)
    except InputError as error:
        own = {
            each.name or "": each.opts[0] if each.param_type_name == "option" else each.metavar or ""
            for each in context.command.params
        }
        raise InputError(_reworded(str(error), {**own, **(flags or {})})) from None
    finally:
        signal.signal(signal.SIGTERM, before)


def _leave(number: int, _: object) -> NoReturn:
    """It clears up, as Ctrl-C does."""
    raise SystemExit(128 + number)


def _reworded(message: str, flags: Mapping[str, str]) -> str:
    if found := re.match(r"([a-z][a-z0-9_]*(?:\.\w+)*): (.*)", message, re.DOTALL):
        path, reason = found[1].split("."), found[2]
        for phrase, plainer in _PLAINER.items():
            reason = re.sub(f"^{phrase}", plainer, reason)
        for length in range(len(path), 0, -1):
            if flag := flags.get(".".join(path[:length])):
                return f"{' '.join([flag, *path[length:]])}: {reason}"
    return re.sub(r"^[a-z]+_[a-z]+(?= )", lambda name: flags.get(name[0], name[0]), message)


def pair(flag: str, text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        # What has no = may be a secret, so it is not repeated.
        raise InputError(f"{flag}: write a key, then =, then its value.")
    return key, value


def pairs(flag: str, texts: list[str] | None) -> dict[str, Any] | None:
    found: dict[str, str] = {}
    for key, value in (pair(flag, text) for text in texts or ()):
        if found.setdefault(key, value) != value:
            raise InputError(f"{flag}: {key[:100]} is given two values.")
    return found or None


def require_change(context: typer.Context) -> None:
    """An update with no option would seem to have worked."""
    options = (each for each in context.command.params if each.param_type_name == "option")
    sources = (context.get_parameter_source(each.name or "") for each in options)
    if not any(source and source.name == "COMMANDLINE" for source in sources):
        raise UsageError("Nothing is changed, since no option is given.")


def is_direct(context: typer.Context) -> bool:
    return not (context.obj.url or "").lower().startswith(("http://", "https://"))


def say_if_still(data: "DataManager", otherwise: str = "rowtide worker --until-idle") -> None:
    """After a change that leaves work for the agents."""
    status = data.status()
    if status.is_paused:
        say("The agents are paused, so nothing moves until: rowtide data resume")
    elif status.failure:
        say(f"Warning: {status.failure}")
    elif not status.has_worker:
        say(f"No worker is running, so nothing moves yet. Keep rowtide worker running, or run: {otherwise}")

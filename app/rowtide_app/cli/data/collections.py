"""The commands that make datasets and containers, fill them, and end them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rowtide_app.cli.common import counted, say
from rowtide_app.cli.data.common import (
    DidArgument,
    MetaOption,
    group,
    managing,
    pairs,
    say_if_still,
    sharing,
)
from rowtide_app.cli.data.showing import Size, ending, moment

if TYPE_CHECKING:
    from rowtide_agents.data import DataManager
    from rowtide_agents.data.catalog.rows import Collection
    from rowtide_agents.data.operations.lifetimes import Ending

ParentArgument = Annotated[str, typer.Argument(metavar="PARENT", help="A dataset or a container.")]
ChildrenArgument = Annotated[list[str], typer.Argument(metavar="CHILD", help="Their DIDs.")]
RecursiveOption = Annotated[bool, typer.Option("--recursive", help="And everything within it.")]


def register(app: typer.Typer) -> None:
    for command in (attach, detach, close, monotonic, lifetime, erase):
        app.command()(command)
    group(app, "dataset", "Datasets, which hold files.", {"add": add_dataset})
    group(app, "container", "Containers, which hold datasets and containers.", {"add": add_container})


@dataclass
class New:
    did: DidArgument
    metadata: MetaOption = None
    lifetime: Annotated[
        str | None, typer.Option(metavar="DURATION", help="It is erased after this long, as in 30d.")
    ] = None
    monotonic: Annotated[bool, typer.Option("--monotonic", help="It can never lose a member.")] = False

    @property
    def terms(self) -> dict[str, Any]:
        return vars(self) | {"metadata": pairs("--meta", self.metadata)}


def _say_added(made: "Collection") -> None:
    say(f"Added the {made.type.lower()} {made.did}.{ending('It is erased', made.expires_at)}")


@sharing
def add_dataset(context: typer.Context, new: New) -> None:
    """Make an empty, open dataset."""
    with managing(context) as data:
        _say_added(data.add_dataset(**new.terms))


@sharing
def add_container(context: typer.Context, new: New) -> None:
    """Make an empty, open container."""
    with managing(context) as data:
        _say_added(data.add_container(**new.terms))


def attach(
    context: typer.Context,
    parent: ParentArgument,
    children: ChildrenArgument,
    ignore_duplicates: Annotated[
        bool, typer.Option("--ignore-duplicates", help="Pass over those that it holds already.")
    ] = False,
) -> None:
    """Add files to a dataset, or collections to a container. The rules on it follow."""
    with managing(context) as data:
        _say_changed(data, data.attach(parent, children, ignore_duplicates=ignore_duplicates))


def detach(context: typer.Context, parent: ParentArgument, children: ChildrenArgument) -> None:
    """Take members out of a collection. Its rules let go of them, and nothing is erased."""
    with managing(context) as data:
        _say_changed(data, data.detach(parent, children))


def _say_changed(data: "DataManager", collection: "Collection") -> None:
    say(f"{collection.did} now has {_contents(collection)}.")
    if "REPLICATING" in data.status().rules:
        say_if_still(data)


def _contents(collection: "Collection") -> str:
    return f"{counted(collection.files, 'file')} ({Size(collection.bytes)})"


def close(context: typer.Context, did: DidArgument) -> None:
    """Close a collection for good. Nothing can then be attached or detached."""
    with managing(context) as data:
        closed = data.close_collection(did)
    say(f"Closed {closed.did}, with {_contents(closed)}.")


def monotonic(context: typer.Context, did: DidArgument) -> None:
    """Make a collection monotonic for good. It can then gain members, and never lose one."""
    with managing(context) as data:
        say(f"{data.make_monotonic(did).did} is monotonic.")


def lifetime(
    context: typer.Context,
    did: DidArgument,
    lifetime: Annotated[str, typer.Argument(metavar="DURATION", help="From now, as in 30d, or forever.")],
    recursive: RecursiveOption = False,
) -> None:
    """Say when a file or a collection is erased. With forever it never is."""
    with managing(context) as data:
        end = data.set_lifetime(did, lifetime, recursive=recursive)
        subject = _subject(did, end)
        say(ending(f"{subject} erased", end.expires_at).lstrip() or f"{subject} kept for ever.")
        _warn_of_members(did, end)
        if not recursive and (reason := data.show(did).held_back):
            say(f"It stays longer while this is so: {reason}")


def erase(
    context: typer.Context,
    did: DidArgument,
    recursive: RecursiveOption = False,
    now: Annotated[bool, typer.Option("--now", help="At once, with no way back.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Call off an erase that is still waiting.")] = False,
) -> None:
    """Erase a file and its copies, or a collection and its rules, after 24 hours."""
    with managing(context) as data:
        end = data.erase(did, recursive=recursive, now=now, undo=undo)
        if undo:
            say(
                f"The erase is undone, for {counted(end.dids, 'DID')}.{ending(f'{did} ends', end.expires_at)}"
            )
            _warn_of_members(did, end)
        elif now or not end.expires_at:
            say(f"{_subject(did, end)} being erased.")
            say_if_still(data)
        else:
            way_back = f"rowtide data erase {did} --undo"
            say(f"{_subject(did, end)} erased at {moment(end.expires_at)}. To undo that: {way_back}")


def _warn_of_members(did: str, end: "Ending") -> None:
    if end.still_ending:
        members = counted(end.still_ending, "DID in it is", "DIDs in it are")
        sooner, remedy = " sooner" * bool(end.expires_at), f"rowtide data lifetime {did} DURATION --recursive"
        say(f"Warning: {members} still to be erased{sooner}. To change that: {remedy}")


def _subject(did: str, end: "Ending") -> str:
    return f"{did} and the {counted(end.dids - 1, 'DID')} in it are" if end.dids > 1 else f"{did} is"

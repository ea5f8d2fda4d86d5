"""`rowtide data list` and `show`"""

import re
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rowtide.errors import InputError
from rowtide_app.cli.common import Format, FormatOption, LimitOption
from rowtide_app.cli.data.common import DidArgument, managing
from rowtide_app.cli.data.showing import Size, print_one, print_rows, whole

if TYPE_CHECKING:
    from rowtide_agents.data import DataManager
    from rowtide_agents.data.catalog.rows import File
    from rowtide_agents.data.operations.searching import Entry


def register(app: typer.Typer) -> None:
    app.command("list")(list_dids)
    app.command()(show)


def list_dids(
    context: typer.Context,
    pattern: Annotated[
        str,
        typer.Argument(
            metavar="PATTERN",
            help="A scope, scope:name with * and ?, or a collection's DID. Default: everything",
            show_default=False,
        ),
    ] = "*",
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="CONDITION", help="As in 'run>=100' or type=dataset. It can be repeated."),
    ] = None,
    files: Annotated[
        bool, typer.Option("--files", help="Only files: of a collection, all of them, however deep.")
    ] = False,
    limit: LimitOption = None,
    format: FormatOption = Format.table,
) -> None:
    """Search for files and collections, or list a collection's members."""
    from rowtide_agents.data.catalog.rows import File
    from rowtide_agents.data.operations.searching import Entry

    with managing(context, {"did": "PATTERN"}) as data:
        is_did = bool(re.fullmatch(r"[^*?:]+:[^*?]+", pattern))
        is_collection = is_did and data.show(pattern).collection is not None
        if is_collection and where:
            raise InputError(f"--where searches a scope or a pattern, and {pattern} is a collection.")
        if is_did and files and not where:
            within = islice(data.list_files(pattern), limit)
            print_rows(within, File, _brief_file, format, if_none=f"{pattern} has no files.")
            return
        if is_collection:
            entries, if_none = data.list_content(pattern), f"{pattern} is empty."
        else:
            entries = data.search(pattern, where=[*(where or ()), *["type=file"] * files])
            if_none = "Nothing matches." if where or files or pattern != "*" else "There is nothing yet."
            if_none += _unknown_key(data, pattern.partition(":")[0], where or [])
        print_rows(islice(entries, limit), Entry, _brief, format, if_none=if_none)


def _unknown_key(data: "DataManager", scope: str, conditions: list[str]) -> str:
    """A misspelt key matches nothing, which would pass for an answer."""
    from rowtide_agents.data.operations.searching import has_wildcards
    from rowtide_agents.data.values import BUILT_IN
    from rowtide_schemas.errors import suggestion

    if conditions and not has_wildcards(scope):
        known = [*BUILT_IN, "events", *(each.key for each in data.list_keys(scope))]
        for key in (re.split("[=!<>]", each)[0].strip() for each in conditions):
            if key not in known:
                return f" The scope {scope} has no key {key}.{suggestion(key, known)}"
    return ""


def _brief(entry: "Entry") -> dict[str, Any]:
    row = {"did": entry.did, "type": entry.type, "state": entry.state, "files": entry.files}
    return row | {"size": Size(entry.bytes), "created": entry.created_at}


def _brief_file(file: "File") -> dict[str, Any]:
    return {"did": file.did, "state": file.state, "size": Size(file.bytes), "adler32": file.adler32}


def show(context: typer.Context, did: DidArgument, format: FormatOption = Format.table) -> None:
    """Describe a file or a collection, with its metadata and the collections that hold it."""
    with managing(context) as data:
        found = data.show(did)
    row = whole(found.file or found.collection)
    more = {"metadata": found.metadata, "parents": found.parents, "held_back": found.held_back}
    more["missing"] = found.missing
    state = "CLOSED" if row.get("closed_at") else "OPEN"
    print_one({"did": row["did"], "type": "FILE", "state": state, **row, **more}, format)

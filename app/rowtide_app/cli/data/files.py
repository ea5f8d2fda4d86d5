"""`rowtide data upload` and `download`"""

from pathlib import Path
from typing import Annotated

import typer

from rowtide.errors import AlreadyExists
from rowtide_app.cli.common import counted, printable, say
from rowtide_app.cli.data.common import MetaOption, managing, pairs, say_if_still
from rowtide_app.cli.data.showing import Size, ending


def register(app: typer.Typer) -> None:
    app.command()(upload)
    app.command()(download)


def upload(
    context: typer.Context,
    paths: Annotated[list[Path], typer.Argument(metavar="FILE", help="Files, or folders of them.")],
    rse: Annotated[str, typer.Option(metavar="NAME", help="The storage element that takes them.")],
    scope: Annotated[str, typer.Option("--scope", metavar="SCOPE", help="The scope of their names.")],
    dataset: Annotated[
        str | None, typer.Option(metavar="NAME", help="Attach them to this, which is made if it is missing.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="For one file. Default: its own")
    ] = None,
    metadata: MetaOption = None,
    lifetime: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Each new file is erased after this long, as in 30d."),
    ] = None,
) -> None:
    """Store files, and print their DIDs. After a failure, the same command does what is left."""
    from rowtide_app.cli.data import progress

    described = pairs("--meta", metadata)
    with managing(context) as data:
        with progress.of_bytes("Uploading") as on_bytes:
            uploaded = data.upload(
                paths,
                rse=rse,
                scope=scope,
                dataset=dataset,
                name=name,
                metadata=described,
                lifetime=lifetime,
                on_bytes=on_bytes,
            )
        print(*(each.file.did for each in uploaded), sep="\n", flush=True)
        new = [each.file.bytes for each in uploaded if each.is_new]
        old = len(uploaded) - len(new)
        known = f" {counted(old, 'was', 'were')} there already." if old else ""
        first = min(filter(None, (each.file.expires_at for each in uploaded)), default=None)
        is_all = all(each.file.expires_at for each in uploaded) and not old
        end = ending("Each is erased" if is_all else "The first of them to end is erased", first)
        say(f"Uploaded {counted(len(new), 'file')} ({Size(sum(new))}) to {rse}.{known}{end}")
        is_subscribed = any(each.state == "ACTIVE" for each in data.list_subscriptions())
        if is_subscribed or "REPLICATING" in data.status().rules:
            say_if_still(data)


def download(
    context: typer.Context,
    dids: Annotated[list[str], typer.Argument(metavar="DID", help="Files or collections, with any * and ?.")],
    folder: Annotated[
        Path, typer.Option("--folder", metavar="FOLDER", help="Each file goes to FOLDER/scope/name.")
    ] = Path(),
    rse: Annotated[
        str | None, typer.Option(metavar="NAME", help="Read only from here. Default: any good copy")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files that differ.")] = False,
) -> None:
    """Fetch files, check them, and print their paths. Those that are there already are skipped."""
    from rowtide_agents.data.local_files import path_of
    from rowtide_app.cli.data import progress

    label = f"Downloading {printable(dids[0])}" + " and more" * (len(dids) > 1)
    with managing(context, {"did": "DID"}) as data:
        try:
            with progress.of_bytes(label) as on_bytes:
                paths = data.download(dids, folder, rse=rse, overwrite=overwrite, on_bytes=on_bytes)
        except AlreadyExists as error:
            raise AlreadyExists(str(error).replace("ask to overwrite it", "give --overwrite")) from None
    for path in paths:
        print(printable(str(path)), flush=True)
    where = path_of(folder).absolute()
    say(f"{counted(len(paths), 'file is', 'files are')} in {where}, with the right checksums.")

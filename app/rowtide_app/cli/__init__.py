"""The `rowtide` command. Each command imports the engine itself, so that `--help` is quick."""

import atexit
import gc
import io
import os
import re
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

import rowtide
from rowtide.pandas_hiding import hide_pandas
from rowtide_app.cli import (
    accounting,
    backup,
    data,
    demo,
    discover,
    publish,
    replica,
    run,
    serve,
    spool,
    sql,
    suspense,
    token,
    worker,
)
from rowtide_app.cli.common import Target, group, say

app = group("Many publishers, one live SQL database.")
app.command()(sql.sql)
app.command()(publish.publish)
app.command()(discover.discover)
app.command()(serve.serve)
app.command()(worker.worker)
app.command(context_settings={"allow_interspersed_args": False})(run.run)
app.command()(backup.backup)
app.command()(backup.restore)
app.command()(demo.demo)
app.add_typer(accounting.app, name="accounting")
app.add_typer(data.app, name="data")
app.add_typer(suspense.app, name="suspense")
app.add_typer(replica.app, name="replica")
app.add_typer(spool.app, name="spool")
app.add_typer(token.app, name="token")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("rowtide"))
        raise typer.Exit


@app.callback()
def choose_target(
    context: typer.Context,
    url: Annotated[
        str | None,
        typer.Option(
            envvar="ROWTIDE_URL",
            metavar="URL",
            help="A folder, kafka://host:9092 or https://host:8470. Default: ROWTIDE_URL, or ./rowtide-data",
        ),
    ] = None,
    database: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Where bare table names are. Default: ROWTIDE_DATABASE, or main"),
    ] = None,
    token_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Holds the token for a server. Default: ROWTIDE_TOKEN_FILE or ROWTIDE_TOKEN",
        ),
    ] = None,
    account: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which of a credential's accounts to use.")
    ] = None,
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    context.obj = Target(url, database, account, token_file)


def main() -> None:
    # Collecting every library's objects as they load, and on the way out, would slow a short command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    hide_pandas()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        status = app(standalone_mode=False)
        sys.stdout.flush()
    except rowtide.Error as error:
        say(f"Error: {error}")
        status = 1
    except typer.TyperException as error:
        message = error.format_message().replace(": Value error, ", ": ")
        if early := re.match(r"No such option\W+?(--(?:url|database|token-file|account))(?![\w-])", message):
            message = f"{early[1]} goes before the command, as in: rowtide {early[1]} VALUE COMMAND"
        if message.startswith("Usage:"):
            print(message, file=sys.stderr)
        else:
            say(f"Error: {' '.join(message.split()).rstrip('.')}. See --help.")
        status = 2
    except (KeyboardInterrupt, typer.Abort):
        status = 130
    except OSError as error:
        # A reader that has left, as `head` does, is no error.
        if not isinstance(error, BrokenPipeError):
            say(f"Error: {error}")
        # Python would try to flush again on the way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141 if isinstance(error, BrokenPipeError) else 1
    sys.exit(status)

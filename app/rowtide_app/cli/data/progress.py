"""Progress bars, which are drawn on standard error if that is a terminal."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice

from rich import progress
from rich.console import Console
from rich.table import Column

from rowtide.errors import Error
from rowtide_agents.data import DataManager
from rowtide_agents.data.catalog.rows import Rule
from rowtide_app.cli.data.showing import Size

_MOST_TRANSFERS = 8
_LOOK_SECONDS = 0.5


def _bars(*columns: progress.ProgressColumn) -> progress.Progress:
    console, narrow = Console(stderr=True), Column(max_width=50, no_wrap=True)
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False, table_column=narrow),
        progress.BarColumn(),
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )


@contextmanager
def of_bytes(description: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function to tell how many are done, and how many there are."""
    with _bars(progress.DownloadColumn(binary_units=True), progress.TimeRemainingColumn()) as bars:
        task = bars.add_task(description, total=None)
        yield lambda done, total: bars.update(task, completed=done, total=total)


@contextmanager
def of_rule(data: DataManager, id: str) -> Iterator[Callable[[Rule], None]]:
    """A bar for its copies, and one for each of the first transfers that are running."""

    def on_look(rule: Rule) -> None:
        total = rule.locks_ok + rule.locks_replicating + rule.locks_stuck + rule.files_pending * rule.copies
        figures = f"{rule.locks_ok:,} of {total:,} copies"
        bars.update(whole, completed=rule.locks_ok, total=total, figures=figures)

    def follow_transfers() -> None:
        tasks: list[progress.TaskID] = []
        while not ended.wait(_LOOK_SECONDS):
            # Whatever is wrong, the wait itself reports it.
            with suppress(Error):
                running = list(islice(data.list_transfers(rule=id, running=True), _MOST_TRANSFERS))
                while tasks:
                    bars.remove_task(tasks.pop())
                for each in running:
                    title = f"  {each.source} to {each.rse}: {each.did}"
                    figures = f"{Size(each.copied_bytes)} of {Size(each.bytes)}"
                    tasks.append(
                        bars.add_task(title, total=each.bytes, completed=each.copied_bytes, figures=figures)
                    )

    ended, follower = threading.Event(), threading.Thread(target=follow_transfers, daemon=True)
    with _bars(progress.TextColumn("{task.fields[figures]}"), progress.TimeRemainingColumn()) as bars:
        whole = bars.add_task("Replicating", total=None, figures="")
        if not bars.disable:
            follower.start()
        try:
            yield on_look
        finally:
            ended.set()
            if follower.is_alive():
                follower.join(_LOOK_SECONDS)

"""The process in which one plug-in runs. It imports nothing of Rowtide, and so starts quickly."""

import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any


def _serve(agent: Connection) -> None:
    """It answers its loading, and then each job, with None or an objection. False is one with no words."""
    name, path, source, seconds = agent.recv()
    # The agent ends a process that hangs. The alarm is for when the agent has gone.
    signal.alarm(seconds)
    try:
        module = sys.modules["rowtide_plugin"] = ModuleType("rowtide_plugin")
        module.__file__ = path
        exec(compile(source, path, "exec"), vars(module))
        check = getattr(module, name.partition(":")[2])
    except BaseException as error:
        agent.send(f"{name} cannot be loaded: {type(error).__name__}: {error}")
        return
    agent.send(None)
    while True:
        signal.alarm(0)
        job = agent.recv()
        signal.alarm(seconds)
        agent.send(_objection(name, check, job))


def _objection(name: str, check: Callable[[Any], object], job: Any) -> str | bool | None:
    try:
        outcome = check(job)
        if isinstance(outcome, str):
            return "".join(outcome) or None
        return None if outcome is None or outcome else False
    except BaseException as error:
        return f"{name} raised {type(error).__name__}: {error}"


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])))

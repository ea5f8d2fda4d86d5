"""Follows a page of the manual as its reader would: block by block, in a real shell."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.manual import page
from tests.stand_in import stand_in
from tests.support import eventually

INSTALLED = Path(sys.executable).parent
SERVER = "127.0.0.1:8470"


async def walk(name, folder, *, instead=None):
    """Run each `sh` and `python` block in turn. What they print must end with any `text` block that follows.

    `instead` replaces the addresses that the page makes up.
    """
    instead = dict(instead or {})
    found = re.findall(r"^(A moment later:\n\n)?```(\w+)\n(.*?)^```", page(name), re.DOTALL | re.MULTILINE)
    with ExitStack() as stack:
        shell = _Shell(folder, stack.enter_context(stand_in()))
        for (later, language, code), (_, following, shown) in zip(
            found, [*found[1:], ("",) * 3], strict=True
        ):
            for made_up, real in instead.items():
                code = code.replace(made_up, real)
            if language == "python":
                code = f"python - <<'END'\n{code}END"
            elif language != "sh":
                continue
            shown = shown if following == "text" else ""
            if code == "rowtide serve\n":
                instead[SERVER] = await shell.serve(stack)
            elif later:
                await eventually(lambda: shell.run(code).endswith(shown), timeout=60)  # noqa: B023
            else:
                printed = shell.run(code)
                assert printed.endswith(shown), f"{code}\n{printed}"


class _Shell:
    """Variables last from one block to the next."""

    def __init__(self, folder, programs):
        self._folder, self._variables = folder, folder / ".variables"
        self._variables.touch()
        self._environment = os.environ | {
            "PATH": os.pathsep.join([programs, str(INSTALLED), os.environ["PATH"]]),
            "XDG_CONFIG_HOME": str(folder / ".config"),
            "XDG_STATE_HOME": str(folder / ".state"),
        }

    def _start(self, code, **streams):
        script = f"set -aeo pipefail; source {self._variables}\n{code}\nexport -p > {self._variables}"
        return subprocess.Popen(
            ["bash", "-c", script], cwd=self._folder, env=self._environment, text=True, **streams
        )

    def run(self, code):
        process = self._start(code, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        printed, messages = process.communicate()
        assert process.returncode == 0, f"{code}\n{messages}"
        return printed

    async def serve(self, stack):
        log = self._folder / ".server-log"
        server = stack.enter_context(
            self._start(f"exec {INSTALLED}/rowtide serve --port 0", stderr=stack.enter_context(log.open("w")))
        )
        stack.callback(server.terminate)
        serving = await eventually(
            lambda: re.search(r"Serving on http://([\d.]+:\d+)", log.read_text()), timeout=60
        )
        return serving[1]

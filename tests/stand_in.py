"""A `rowtide` for shell scripts to call, which has the test fork the real one rather than load it again."""

import json
import os
import socket
import socketserver
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

from tests.forking import COMMAND, Forked

_PROGRAM = f"""#!{sys.executable} -IS
import json, os, socket, sys
with socket.socket(socket.AF_UNIX) as test:
    test.connect(__file__ + ".socket")
    socket.send_fds(test, [json.dumps([sys.argv[1:], dict(os.environ), os.getcwd()]).encode()], [0, 1, 2])
    sys.exit(int(test.recv(8)))
"""


class _Call(socketserver.BaseRequestHandler):
    def handle(self):
        message, streams, *_ = socket.recv_fds(self.request, 2**20, 3)
        arguments, environment, folder = json.loads(message)
        stdin, stdout, stderr = streams
        process = Forked(
            COMMAND, *arguments, stdin=stdin, stdout=stdout, stderr=stderr, env=environment, cwd=folder
        )
        for stream in streams:
            os.close(stream)
        self.request.sendall(b"%d" % process.wait())


@contextmanager
def stand_in():
    """Gives the folder to put on the PATH."""
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "rowtide")
        program.write_text(_PROGRAM)
        program.chmod(0o700)
        with socketserver.UnixStreamServer(f"{program}.socket", _Call) as server:
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
            try:
                yield folder
            finally:
                server.shutdown()

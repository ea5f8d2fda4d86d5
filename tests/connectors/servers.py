"""Real PostgreSQL and MariaDB servers, each in a temporary folder and on a free loopback port."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

PASSWORD = "pass-9f3a61"


def program(name):
    """Debian keeps servers off the PATH. ROWTIDE_TEST_SERVERS names a folder that has other versions."""
    postgres = map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))
    folders = [*filter(None, [os.environ.get("ROWTIDE_TEST_SERVERS")]), *postgres, "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join([*folders, os.environ.get("PATH", "")]))


class Server:
    """Neither will run as root, so the folder is not under pytest's, which only its owner may enter."""

    PROGRAMS: tuple[str, ...]

    def __init__(self, *settings):
        self.folder = Path(tempfile.mkdtemp(prefix="rowtide-test-"))
        self.settings = settings
        self._as = {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._as = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._process = None
        self._databases = 0
        self._sessions = {}
        subprocess.run(self._initialising(), cwd=self.folder, check=True, capture_output=True, **self._as)

    def start(self):
        env = os.environ | {"LOCPATH": str(self.folder)}  # A test may compile a locale there.
        with (self.folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                self._serving(), cwd=self.folder, env=env, stdout=log, stderr=log, **self._as
            )
        deadline = time.monotonic() + 60
        while True:
            try:
                self.connect().close()
            except Exception:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise AssertionError((self.folder / "log").read_text()[-2000:]) from None
                time.sleep(0.05)
            else:
                return self

    def stop(self, *, crash=False):
        while self._sessions:
            self._sessions.popitem()[1].close()
        if self._process:
            self._process.send_signal(self.CRASH if crash else self.STOP)
            self._process.wait(60)
            self._process = None

    def remove(self):
        self.stop(crash=True)
        shutil.rmtree(self.folder, ignore_errors=True)

    def new_database(self):
        self._databases += 1
        self.execute(f"CREATE DATABASE db{self._databases}")
        return f"db{self._databases}"

    def execute(self, sql, parameters=None, database=None):
        """Commits, and returns any rows as tuples."""
        with self.connect(database) as connection, connection.cursor() as cursor:
            cursor.execute(sql, parameters)
            return list(cursor.fetchall()) if cursor.description else None


class Postgres(Server):
    PROGRAMS = ("initdb", "postgres", "pgbench")
    STOP, CRASH = signal.SIGINT, signal.SIGQUIT

    def url(self, database="postgres"):
        return f"postgresql://postgres:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def connect(self, database=None):
        import psycopg

        return psycopg.connect(self.url(database or "postgres"), autocommit=True, prepare_threshold=None)

    def run(self, sql, parameters=None, database=None):
        """As `execute`, but in a session that is kept, since a new one costs more than most statements do."""
        if database not in self._sessions or self._sessions[database].closed:
            self._sessions[database] = self.connect(database)
        cursor = self._sessions[database].execute(sql, parameters)
        return cursor.fetchall() if cursor.description else None

    def drop_database(self, name):
        """Its files are slow to delete once they have reached the disk."""
        if name in self._sessions:
            self._sessions.pop(name).close()
        self.run(f"DROP DATABASE {name} WITH (FORCE)")

    def _initialising(self):
        (self.folder / "password").write_text(PASSWORD)
        options = "-D data -U postgres -A md5 --pwfile password -E UTF8 --no-locale --no-sync"
        return [program("initdb"), *options.split()]

    def _serving(self):
        settings = (
            *("listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off"),
            *("wal_level=logical", "max_replication_slots=40", "max_wal_senders=40"),
            *self.settings,
        )
        return [program("postgres"), "-D", "data", "-p", str(self.port), *(f"--{each}" for each in settings)]


class MariaDB(Server):
    PROGRAMS = ("mariadb-install-db", "mariadbd")
    STOP, CRASH = signal.SIGTERM, signal.SIGKILL

    def url(self, database):
        return f"mysql://root:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def connect(self, database=None):
        import pymysql

        return pymysql.connect(
            host="127.0.0.1",
            port=self.port,
            user="root",
            password=PASSWORD,
            database=database,
            autocommit=True,
            ssl_disabled=True,
        )

    def _common(self):
        return [
            "--no-defaults",
            f"--datadir={self.folder}/data",
            f"--tmpdir={self.folder}",  # One that starts deletes the temporary tables of any other there.
            "--innodb-log-file-size=16M",
            "--debug-no-sync",
        ]

    def _initialising(self):
        (self.folder / "start.sql").write_text(
            f"SET sql_log_bin = 0;\nALTER USER root@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n"
        )
        options = "--skip-test-db --auth-root-authentication-method=normal"
        return [program("mariadb-install-db"), *self._common(), *options.split()]

    def _serving(self):
        settings = (
            *("bind-address=127.0.0.1", f"port={self.port}", "socket=socket", "skip-name-resolve"),
            *(f"init-file={self.folder}/start.sql", "character-set-server=utf8mb4"),
            *("innodb-flush-log-at-trx-commit=2", "server-id=1", "log-bin=binlog"),
            *("binlog-format=ROW", "binlog-row-metadata=FULL"),
            *self.settings,
        )
        return [program("mariadbd"), *self._common(), *(f"--{each}" for each in settings)]

"""The interactive SQL shell."""

import os
from collections.abc import Iterator
from contextlib import suppress

import platformdirs
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.history import FileHistory, History, InMemoryHistory

import rowtide
from rowtide.clock import since_micros
from rowtide.sql.dialect import is_complete, quote
from rowtide.tolerance import Tolerance
from rowtide_app.cli.common import Format, UsageError, say
from rowtide_app.cli.running import Options, run_script
from rowtide_app.cli.sql import Kind

_HELP = """\
End each statement with a semicolon. Tab completes, and the arrow keys and Ctrl-R search the history.
  .kind latest|history|continuous|static   what a bare table name means
  .since 10m|off                           only tuples this recent
  .staleness 10m|off                       how far behind a copy that answers may be
  .partial on|off                          do without a source that is down
  .format table|csv|json|jsonl             how rows are printed
  .quit                                    or Ctrl-D"""

_KEYWORDS = """
ALTER AND AS BETWEEN BIGINT BOOLEAN BY CHECK COLUMN CREATE DATABASE DATABASES DECIMAL DEFAULT DELETE DESC
DESCRIBE DISTINCT DOUBLE DROP EXPLAIN FROM GROUP HAVING INSERT INTEGER INTO JOIN KEY LEFT LIKE LIMIT NOT NULL
ORDER PRIMARY SCHEMAS SELECT SHOW SUBSCRIBE TABLE TABLES TEXT TIMESTAMPTZ USE USING VALUES WHERE WITH
"""
_WORDS = """
history latest suspense _ts _origin event_time latest_retention history_retention max_future partitions
.format .help .kind .partial .quit .since .staleness
"""


class Names(Completer):
    """Completes table and column names, then keywords."""

    def __init__(self) -> None:
        self.names: list[str] = []

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        typed = document.text if document.text.startswith(".") else document.get_word_before_cursor()
        for word in dict.fromkeys([*self.names, *_WORDS.split(), *_KEYWORDS.split()]):
            if word.lower().startswith(typed.lower()):
                yield Completion(word, -len(typed))


class Shell:
    def __init__(self, db: "rowtide.Connection", options: Options) -> None:
        self._db = db
        self._options = options
        self._names = Names()
        self._prompt = PromptSession[str](
            history=_history(),
            completer=self._names,
            complete_while_typing=False,
            multiline=Condition(self._wants_more),
            prompt_continuation=lambda width, *_: "... ".rjust(width),
        )

    def run(self) -> None:
        say("Rowtide SQL. Type .help for help, or .quit to leave.")
        while True:
            try:
                self._learn_names()
                line = self._prompt.prompt(f"{self._db.database} {self._options.kind}> ").strip()
                if line.lower().rstrip(";") in (".quit", ".exit", "quit", "exit", "\\q"):
                    return
                if line.startswith("."):
                    self._set(*line.rstrip(";").partition(" ")[::2])
                else:
                    run_script(self._db, line, self._options)
            except (rowtide.Error, UsageError) as error:
                say(f"Error: {error}")
            except KeyboardInterrupt:
                continue
            except EOFError:
                return

    def _wants_more(self) -> bool:
        text = self._prompt.default_buffer.text.strip()
        return not (text.lower() in ("", "quit", "exit") or text.startswith((".", "\\")) or is_complete(text))

    def _set(self, command: str, value: str) -> None:
        command, value = command.lower(), value.strip()
        value = value if command in (".since", ".staleness") else value.lower()
        if command == ".kind" and value in list(Kind):
            self._options = self._options._replace(kind=Kind(value))
        elif command == ".format" and value in list(Format):
            self._options = self._options._replace(format=Format(value))
        elif command == ".since" and value:
            since = None if value == "off" else value
            since_micros(since)
            self._options = self._options._replace(since=since)
        elif command == ".staleness" and value:
            age = None if value == "off" else value
            Tolerance.of(age)
            self._options = self._options._replace(max_staleness=age)
        elif command == ".partial" and value in ("on", "off"):
            self._options = self._options._replace(allow_partial=value == "on")
        else:
            if command != ".help":
                say(f"Error: the shell does not understand {command} {value}".strip())
            for line in _HELP.splitlines():
                say(line)

    def _learn_names(self) -> None:
        with suppress(rowtide.Error):
            tables = list(self._db.execute("SHOW ALL TABLES"))
            names = [table[part] for part in ("name", "database") for table in tables]
            for table in [table for table in tables if table["database"] == self._db.database][:100]:
                names += [column["name"] for column in self._db.execute(f"DESCRIBE {quote(table['name'])}")]
            self._names.names = names


def _history() -> History:
    """Statements can hold data, so only their owner may read the file."""
    try:
        path = platformdirs.user_state_path("rowtide", ensure_exists=True) / "sql-history"
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    except OSError:
        return InMemoryHistory()
    return FileHistory(path)

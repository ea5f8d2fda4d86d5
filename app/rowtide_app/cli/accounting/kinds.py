"""What a centre sets up. Each kind is a table, and its commands are made from its description here."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rowtide_agents.accounting.periods import period
from rowtide_app.cli.accounting import values

Row = dict[str, Any]


class Field(NamedTuple):
    column: str
    """Or a word that the kind's step in `completing.py` turns into columns."""
    label: str
    """`--flag METAVAR`, `--on/--off`, or an argument's `METAVAR`. With `...` after it, it can be repeated."""
    help: str
    parse: Callable[[str], Any] = values.name
    default: str | None = None
    """Of an option in the key."""
    names: str | None = None
    """What its value is the name of, to point out a typo."""

    @property
    def flag(self) -> str:
        return self.label.removesuffix("...").split()[0]

    @property
    def is_argument(self) -> bool:
        return not self.label.startswith("--")

    @property
    def is_repeated(self) -> bool:
        return self.label.endswith("...")


class Kind(NamedTuple):
    noun: str
    help: str
    key: Sequence[Field]
    fields: Sequence[Field]
    decides: bool = False
    """Whether it has a say in which jobs wait."""

    @property
    def table(self) -> str:
        return f"accounting.{self.noun}s"

    def title(self, row: Row) -> str:
        words = [str(row[each.column]) for each in self.key if each.is_argument]
        words += [
            f"{each.flag} {row[each.column]}"
            for each in self.key
            if each.default and row.get(each.column, "*") != "*"
        ]
        return " ".join([self.noun, *words])


def _named(help: str) -> list[Field]:
    return [Field("name", "NAME", help)]


def _any(column: str, help: str) -> Field:
    return Field(column, f"--{column} NAME", f"{help} * means any.", default="*", names=column)


_TITLE = Field("title", "--title TEXT", "A longer name.", str)
_SITE = Field("site", "--site NAME", "The site that it belongs to.", names="site")
_ACTIVE = Field("active", "--active/--inactive", "One that is inactive has no new jobs admitted.")

SITE = Kind("site", "Sites, by which machines are reported.", _named("The site."), [_TITLE])
MACHINE = Kind(
    "machine",
    "Machines, and how their logs are read.",
    _named("As it is given to ingest."),
    [
        _SITE,
        Field("timezone", "--timezone ZONE", "Of the local times in its logs."),
        Field("log_format", "--format FORMAT", "Of its logs: pbs, sacct, swf, loadleveler or xml."),
        Field("log_columns", "--columns LIST", "Of sacct's output, if it has no header.", str),
        Field(
            "mapping",
            "--map FIELD=EXPRESSION...",
            "Where its logs have a field. The others are kept, and FIELD= removes one.",
            values.assignment,
        ),
    ],
)
USER = Kind(
    "user",
    "Users, and their roles.",
    _named("As in the logs, and as the account on a server."),
    [
        Field("full_name", "--full-name TEXT", "Their name.", str),
        Field("email", "--email ADDRESS", "Their address.", str),
        _SITE,
        Field(
            "role",
            "--role ROLE",
            "One of user; staff, who may charge any project; or auditor, who sees them all.",
            values.one_of("user", "staff", "auditor"),
        ),
        _ACTIVE,
    ],
    decides=True,
)
PROJECT = Kind(
    "project",
    "Projects and subprojects.",
    _named("As in the logs."),
    [
        Field("parent", "--parent NAME", "The project that it is a part of.", names="project"),
        _TITLE,
        _ACTIVE,
        Field("pis", "--pi USER...", "Make this user a PI of it. The others stay.", names="user"),
    ],
    decides=True,
)
MEMBER = Kind(
    "member",
    "Who may charge each project.",
    [
        Field("project", "PROJECT", "The project.", names="project"),
        Field("user_name", "USER...", "The user.", names="user"),
        _any("machine", "Where they may charge it."),
    ],
    [
        Field(
            "role",
            "--role ROLE",
            "Either member, or pi, who sees all its usage and that of its subprojects.",
            values.one_of("member", "pi"),
        )
    ],
    decides=True,
)
RATE = Kind(
    "rate",
    "What resources cost.",
    [
        Field(
            "resource",
            "RESOURCE",
            "One of cpu, gpu, memory and disk.",
            values.one_of("cpu", "gpu", "memory", "disk"),
        ),
        _any("machine", "Where it applies."),
        _any("queue", "Where it applies."),
        Field(
            "since",
            "--from DATE",
            "It is for jobs that start from this day. An earlier day reprices past jobs.",
            values.first_day,
            "today",
        ),
    ],
    [Field("price", "PRICE", "Credits an hour, for a processor, a GPU or a GiB.", values.credits)],
)
ALLOCATION = Kind(
    "allocation",
    "Credits for a project to spend in a period.",
    _named("The allocation."),
    [
        Field("project", "--project NAME", "Whose it is.", names="project"),
        Field("amount", "--amount CREDITS", "Its credits, besides any that grant adds.", values.credits),
        Field("period", "--period DATE", "A year, a quarter or a month, as in 2027-Q1.", period),
        Field("starts_on", "--from DATE", "Its first day. Default: today", values.first_day),
        Field("ends_on", "--to DATE", "Its last day.", values.last_day),
        _any("machine", "Where it may be spent.")._replace(default=None),
        _any("qos", "The only QOS that it pays for.")._replace(default=None, names=None),
        Field("overdraft", "--overdraft CREDITS", "How far below zero jobs are admitted.", values.credits),
    ],
    decides=True,
)
RULE = Kind(
    "rule",
    "Checks that a job must pass to be charged.",
    _named("The rule."),
    [
        Field("condition", "--sql CONDITION", "What must be true of a job, as in processors <= 512.", str),
        Field(
            "plugin", "--python MODULE:FUNCTION", "A function in the folder ROWTIDE_PLUGINS.", values.plugin
        ),
        Field("message", "--message TEXT", "The reason that a job which fails is given.", str),
    ],
    decides=True,
)

KINDS = (SITE, MACHINE, USER, PROJECT, MEMBER, RATE, ALLOCATION, RULE)

"""The manual's tables that come from the code. Pages call these through cog, and `make references` rewrites them."""

import inspect
import re
import sys
from unittest import mock

import typer
from cogapp import Cog
from pydantic import ByteSize

import rowtide
from rowtide.log.kafka.settings import KafkaSettings  # noqa: F401
from rowtide.settings import Limits, Settings, shown_size  # noqa: F401
from rowtide_agents.accounting import Accounting  # noqa: F401
from rowtide_agents.data import DataManager  # noqa: F401
from rowtide_agents.faust.quarantine import QuarantineSettings  # noqa: F401
from rowtide_app import cli
from rowtide_app.http.app import create_app
from rowtide_connectors.spool.spool import SpoolSettings  # noqa: F401
from tests.manual import PAGES

ROWTIDE = typer.main.get_command(cli.app)


def _table(headings, rows):
    rows = list(rows)
    assert rows
    print(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for row in rows:
        assert row[1], f"{row[0]} has no description"
        print("| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in row) + " |")


def _summary(thing):
    return (inspect.getdoc(thing) or "").partition("\n\n")[0]


def _leaves(command, words=()):
    if not hasattr(command, "commands"):
        return [(words, command)]
    return [leaf for word, each in command.commands.items() for leaf in _leaves(each, (*words, word))]


def _options(command):
    return [
        each
        for each in command.params
        if each.param_type_name == "option" and not each.hidden and not each.name.endswith("_completion")
    ]


def _as_in_help(option):
    flags, meaning = option.get_help_record(typer.Context(ROWTIDE))
    return re.sub("[<>]", "", flags) + "..." * option.multiple, re.sub(
        r" *\[[^][:]*\]$|; [\d<>=x]+(?=\]$)", "", meaning
    )


def _flag(option):
    return _as_in_help(option)[0]


def _argument(argument):
    name = (argument.metavar or argument.name.upper()).strip("[].") + "..." * (argument.nargs == -1)
    return name if argument.required else f"[{name}]"


def _usage(words, command):
    arguments = [_argument(each) for each in command.params if each.param_type_name == "argument"]
    return " ".join([*words, *arguments, *(_flag(each) for each in _options(command) if each.required)])


def _option_table(command):
    _table(
        ("Option", "Meaning"),
        ((f"`{flag}`", meaning) for flag, meaning in map(_as_in_help, _options(command))),
    )


def global_options():
    _option_table(ROWTIDE)


def commands_in_full():
    """Those that are in no group, each with what its options mean."""
    for words, command in _leaves(ROWTIDE):
        if len(words) == 1:
            print(f"### {words[0]}\n\n`rowtide {_usage(words, command)}`\n\n{command.help}\n")
            if _options(command):
                _option_table(command)
                print()


def commands(*groups, but=()):
    """A row for each command of these groups, or of all but some."""
    rows = []
    for words, command in _leaves(ROWTIDE):
        if len(words) > 1 and (words[0] in groups if groups else words[0] not in but):
            optional = [
                "--format" if each.name == "format" else _flag(each)
                for each in _options(command)
                if not each.required
            ]
            usage = _usage(words[1:] if groups else words, command)
            rows.append((f"`{usage}`", command.help, ", ".join(f"`{each}`" for each in optional)))
    _table(("Command", "Does", "Options"), rows)


def _call(name, member):
    if isinstance(member, property):
        return name
    _, *parameters = inspect.signature(member).parameters.values()
    return f"{name}{inspect.Signature([each.replace(annotation=each.empty) for each in parameters])}"


def methods(kind):
    public = {
        name: member
        for base in kind.__mro__
        for name, member in vars(base).items()
        if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, property))
    }
    _table(
        (f"`{kind.__name__}`", "Does"),
        (
            (f"`{_call(name, member)}`", _summary(getattr(kind, name)))
            for name, member in public.items()
            if not _summary(member).startswith("Not public")
        ),
    )


def errors():
    def descendants(kind):
        for each in (getattr(rowtide, name) for name in rowtide.__all__):
            if isinstance(each, type) and each.__bases__[0] is kind:
                yield each
                yield from descendants(each)

    def row(kind):
        bases = ", ".join(f"`{base.__name__}`" for base in kind.__bases__ if base is not rowtide.Error)
        return f"`{kind.__name__}`", _summary(kind), bases, "yes" * (kind.transient is True)

    _table(("Error", "Meaning", "Is a", "Transient"), map(row, descendants(rowtide.Error)))


def settings(model):
    def default(field):
        if field.default is None or field.default_factory:
            return ""
        return shown_size(field.default) if isinstance(field.default, ByteSize) else f"`{field.default}`"

    prefix = model.model_config["env_prefix"]
    _table(
        ("Variable", "Meaning", "Default"),
        (
            (f"`{prefix}{name.upper()}`", field.description or "", default(field))
            for name, field in model.model_fields.items()
        ),
    )


def routes(*, but):
    """The OpenAPI document's, less those under some prefixes."""
    paths = create_app(mock.MagicMock(), mock.MagicMock(), None).openapi()["paths"]
    _table(
        ("Route", "Does"),
        (
            (f"`{method.upper()} {path}`", operation["summary"])
            for path, methods in paths.items()
            for method, operation in methods.items()
            if not path.startswith(but)
        ),
    )


def cog(*flags):
    pages = [str(path) for path in PAGES.values() if "[[[cog" in path.read_text()]
    return Cog().main(["cog", "-P", "-p", "import rowtide; from tests.references import *", *flags, *pages])


if __name__ == "__main__":
    sys.exit(cog("-r"))

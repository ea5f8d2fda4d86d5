"""The command line and the Python API describe themselves, since the references are made from them."""

import inspect
import re

import pytest
import typer.main

import rowtide
from rowtide import errors
from rowtide.settings import ConnectOptions, Limits, Settings
from rowtide_app.cli import app
from rowtide_connectors.following.options import FollowingOptions
from rowtide_connectors.spool.spool import SpoolSettings

ROOT = typer.main.get_command(app)
SENTENCE = re.compile(r"[^a-z].*(\.|\. Default: .*[^.])", re.DOTALL)
TWINS = ["Connection", "Producer", "Subscription", "OnDemand"]


def commands(command=ROOT, path="rowtide"):
    yield path, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{path} {name}")


PARAMETERS = [(f"{path} {each.opts[0]}", each) for path, command in commands() for each in command.params]


def test_every_command_option_and_argument_has_a_sentence_of_help():
    described = [*commands(), *PARAMETERS]
    assert len(described) > 400
    assert [name for name, each in described if not SENTENCE.fullmatch((each.help or "").strip())] == []


def test_help_names_each_value_and_shows_no_python_type():
    def is_untidy(path, command):
        text = command.get_help(command.make_context(path, [], resilient_parsing=True))
        return re.search(r"<(str|int|float|path|list)|\.\.\.[]}]\.\.\.|\[\[", text)

    assert [(path, found[0]) for path, command in commands() if (found := is_untidy(path, command))] == []


@pytest.mark.parametrize("model", [Settings, Limits, SpoolSettings, FollowingOptions])
def test_every_setting_is_described(model):
    assert [name for name, field in model.model_fields.items() if not field.description] == []


def public(kind):
    members = inspect.getmembers(kind, lambda each: inspect.isfunction(each) or isinstance(each, property))
    return {name: member for name, member in members if not name.startswith("_")}


@pytest.mark.parametrize("name", TWINS)
def test_the_blocking_and_asyncio_calls_are_alike(name):
    def outline(kind):
        return {
            name: (
                list(inspect.signature(getattr(member, "fget", member)).parameters.values()),
                name == "close" or member.__doc__.partition("\n")[0],
            )
            for name, member in public(kind).items()
            if name not in ("run", "backend")
        }

    assert outline(getattr(rowtide, name)) == outline(getattr(rowtide.aio, name))


def test_every_error_is_exported_and_every_setting_is_an_argument_of_connect():
    kinds = {
        name for name, each in inspect.getmembers(errors, inspect.isclass) if issubclass(each, Exception)
    }
    assert kinds <= set(rowtide.__all__)
    assert {"url", *ConnectOptions.__annotations__} == set(Settings.model_fields)

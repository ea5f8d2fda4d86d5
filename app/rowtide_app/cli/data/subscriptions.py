"""`rowtide data subscription`"""

import json
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rowtide.errors import InputError
from rowtide_app.cli.common import Format, FormatOption, UsageError, say
from rowtide_app.cli.data.common import (
    CommentOption,
    GroupingOption,
    SourcesOption,
    WeightOption,
    group,
    managing,
    pair,
    require_change,
    say_if_still,
    sharing,
)
from rowtide_app.cli.data.showing import print_rows

if TYPE_CHECKING:
    from rowtide_agents.data import DataManager
    from rowtide_agents.data.catalog.rows import Subscription

NameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The subscription's name.")]


@dataclass
class Wanted:
    """What both adding and updating take."""

    scope: Annotated[
        list[str] | None,
        typer.Option(
            "--scope", metavar="SCOPE", help="A scope, or a regular expression. It can be repeated."
        ),
    ] = None
    pattern: Annotated[str | None, typer.Option(metavar="REGEX", help="What the name must start with.")] = (
        None
    )
    excluded_pattern: Annotated[
        str | None, typer.Option("--exclude", metavar="REGEX", help="What the name must not start with.")
    ] = None
    meta: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=REGEX", help="What that metadata must start with. It can be repeated."),
    ] = None
    did_type: Annotated[
        list[str] | None,
        typer.Option(
            "--type", metavar="TYPE", help="One of file, dataset and container. It can be repeated."
        ),
    ] = None
    filter: Annotated[str | None, typer.Option(metavar="JSON", help="The filter, as an object.")] = None
    copies: Annotated[
        str | None, typer.Option(metavar="N", help="Of each file, or * for one at every place that matches.")
    ] = None
    rses: Annotated[str | None, typer.Option(metavar="EXPRESSION", help="Where they may be.")] = None
    grouping: GroupingOption = None
    weight: WeightOption = None
    lifetime: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Each rule that it makes ends after this long.")
    ] = None
    sources: SourcesOption = None
    purge: Annotated[bool, typer.Option("--purge", help="When a rule ends, delete its copies at once.")] = (
        False
    )
    rules: Annotated[
        list[str] | None,
        typer.Option("--rule", metavar="JSON", help="A rule, or a list of them. It can be repeated."),
    ] = None
    retroactive: Annotated[bool, typer.Option("--retroactive", help="Also for the data that is there.")] = (
        False
    )
    ends_after: Annotated[
        str | None, typer.Option(metavar="DURATION", help="The subscription itself stops after this long.")
    ] = None


_FILTER_FLAGS = {
    "scope": "--scope",
    "pattern": "--pattern",
    "excluded_pattern": "--exclude",
    "did_type": "--type",
}
_PLAIN_NAME = re.compile(r"[\w.-]+")
_RULE_KEYS = ("copies", "rses", "grouping", "weight", "lifetime", "sources", "purge")


def register(app: typer.Typer) -> None:
    commands = {"add": add, "update": update, "remove": remove, "list": list_subscriptions}
    group(app, "subscription", "Subscriptions, which give rules to new data that matches.", commands)


@sharing
def add(
    context: typer.Context,
    name: NameArgument,
    wanted: Wanted,
    account: Annotated[
        str | None, typer.Option("--owner", metavar="ACCOUNT", help="Whose its rules are. Default: yours")
    ] = None,
    priority: Annotated[int, typer.Option(metavar="N", help="From 1, which is applied first, to 5.")] = 3,
    comment: CommentOption = None,
) -> None:
    """Give rules to each new DID that passes a filter. With no filter, every DID does."""
    terms = _Terms(vars(wanted))
    if not terms.rules:
        raise UsageError("Say what it keeps: give --copies and --rses, or --rule.")
    terms.filter = terms.filter or {}
    with managing(context, terms.flags) as data:
        data.add_subscription(
            name,
            filter=terms.filter,
            rules=terms.rules,
            account=account,
            retroactive=wanted.retroactive,
            priority=priority,
            lifetime=wanted.ends_after,
            comment=comment,
        )
        say(f"Added the subscription {name}, for {'all data' if wanted.retroactive else 'new data'}.")
        _warn_of_absent(data, wanted.scope)
        if wanted.retroactive:
            say_if_still(data)


@sharing
def update(
    context: typer.Context,
    name: NameArgument,
    wanted: Wanted,
    active: Annotated[bool | None, typer.Option("--active/--inactive", help="Whether it applies.")] = None,
) -> None:
    """Replace its whole filter, or all its rules for what comes next. The rules that it has made stay."""
    require_change(context)
    terms = _Terms(vars(wanted))
    with managing(context, terms.flags) as data:
        changed = data.update_subscription(
            name,
            filter=terms.filter,
            rules=terms.rules or None,
            active=active,
            retroactive=wanted.retroactive,
            lifetime=wanted.ends_after,
        )
        say(f"{name} is {changed.state.lower()}, with the filter {changed.filter} and rules {changed.rules}")
        _warn_of_absent(data, wanted.scope)
        if wanted.retroactive:
            say_if_still(data)


def _warn_of_absent(data: "DataManager", scopes: list[str] | None) -> None:
    """It may be made later, so this is no refusal."""
    plain = set(filter(_PLAIN_NAME.fullmatch, scopes or ()))
    for name in sorted(plain - {each.scope for each in data.list_scopes()}):
        say(f"Warning: there is no scope {name} yet.")


class _Terms:
    """The filter and the rules, from plain flags and from JSON, and which flag gave each part."""

    def __init__(self, given: dict[str, Any]) -> None:
        self.flags = {"lifetime": "--ends-after"}
        self.filter: Any = self._filter(given)
        self.rules: list[Any] = self._rules(given)

    def _filter(self, given: dict[str, Any]) -> dict[str, Any] | None:
        from rowtide_agents.data.subscribing import Filter

        plain = {key: given[key] for key in _FILTER_FLAGS if given[key]}
        if "scope" in plain:
            # As a regular expression, run1 would also be run13.
            plain["scope"] = [
                f"{re.escape(each)}$" if _PLAIN_NAME.fullmatch(each) else each for each in plain["scope"]
            ]
        for key, pattern in (pair("--meta", text) for text in given["meta"] or ()):
            if key in Filter.model_fields:
                raise InputError(f"--meta: {key} is no metadata, but the filter's own word. See --help.")
            plain.setdefault(key, []).append(pattern)
        self.flags |= {f"filter.{key}": _FILTER_FLAGS.get(key, f"--meta {key}") for key in plain}
        if given["filter"] is None:
            self.flags["filter"] = "--meta"
            return plain or None
        if not isinstance(whole := _parsed("--filter", given["filter"]), dict):
            raise InputError('--filter takes an object, as in {"scope": ["run13"], "did_type": "DATASET"}.')
        for key in sorted(whole.keys() & plain.keys()):
            raise UsageError(f"{self.flags[f'filter.{key}']} and --filter both give {key}. Keep one.")
        return whole | plain

    def _rules(self, given: dict[str, Any]) -> list[Any]:
        plain = {key: given[key] for key in _RULE_KEYS if given[key] not in (None, False)}
        if plain and given["rules"]:
            raise UsageError(f"--{next(iter(plain))} does not go with --rule. Put it in the JSON.")
        if not plain:
            parsed = [_parsed("--rule", text) for text in given["rules"] or ()]
            rules = [rule for each in parsed for rule in (each if isinstance(each, list) else [each])]
            if parsed and not (rules and all(isinstance(each, dict) for each in rules)):
                raise InputError(
                    '--rule takes an object, as in {"copies": 2, "rses": "tier=1"}, or a list of them.'
                )
            return rules
        if not {"copies", "rses"} <= plain.keys():
            raise UsageError("A rule needs both --copies and --rses.")
        self.flags |= {f"rules.{key}": f"--{key}" for key in plain}
        return [plain]


def _parsed(flag: str, text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{flag} is not JSON, at position {error.pos + 1}: {error.msg}.") from None
    except (RecursionError, ValueError):
        raise InputError(f"{flag} is too deep, or has too long a number.") from None


def remove(context: typer.Context, name: NameArgument) -> None:
    """Remove a subscription. The rules that it has made stay."""
    with managing(context) as data:
        data.remove_subscription(name)
    say(f"Removed the subscription {name}. The rules that it has made stay.")


def list_subscriptions(context: typer.Context, format: FormatOption = Format.table) -> None:
    """List the subscriptions, with how much each has matched."""
    from rowtide_agents.data.catalog.rows import Subscription

    with managing(context) as data:
        found = data.list_subscriptions()
    print_rows(found, Subscription, _brief, format, if_none="There are no subscriptions.")
    for each in (each for each in found if each.error):
        say(f"Warning: {each.name} has yet to make a rule for {each.error}")


def _brief(each: "Subscription") -> dict[str, Any]:
    keeps = (f"{rule['copies']} at {rule['rses']}" for rule in json.loads(each.rules))
    row = {"name": each.name, "state": each.state, "account": each.account, "matched": each.matched}
    return row | {"waiting": each.waiting, "keeps": "; ".join(keeps), "filter": each.filter}

"""Shares and suspect nodes, as the lines that each scheduler loads.

These formats have no quoting to rely on, so a name that is not a plain word is left out.
"""

import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from rowtide.errors import InputError
from rowtide_agents.accounting.fair_share import Share
from rowtide_agents.accounting.quarantine import Suspect

_PLAIN = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")
_OWN_WORDS = {
    "slurm": {"root", "all"},
    "pbs": {"root", "treeroot", "unknown"},
    "maui": {"default", "all"},
}
_ALL_SHARES = 100_000
_TOP_PRIORITY = 1000
_FIRST_PBS_ID = 100


class Directives(NamedTuple):
    lines: list[str]
    left_out: list[str]


def _is_plain(name: str, scheduler: str) -> bool:
    return bool(_PLAIN.fullmatch(name)) and name.lower() not in _OWN_WORDS.get(scheduler, ())


def for_shares(scheduler: str, shares: Sequence[Share], machine: str | None) -> Directives:
    def fits(share: Share) -> bool:
        return all(_is_plain(name, scheduler) for name in (share.project, share.draws_on) if name)

    kept = list(filter(fits, shares))
    lines = (
        _slurm(kept, machine) if scheduler == "slurm" else _pbs(kept) if scheduler == "pbs" else _maui(kept)
    )
    return Directives(list(lines), [each.project for each in shares if not fits(each)])


def _whole(share: Share) -> int:
    return max(round(share.share * _ALL_SHARES), 1) if share.share else 0


def _priority(share: Share) -> int:
    return round(share.factor * _TOP_PRIORITY)


def _slurm(shares: Sequence[Share], machine: str | None) -> Iterator[str]:
    if machine and not _is_plain(machine, "slurm"):
        raise InputError(f"{machine!r} cannot be the name of a Slurm cluster.")
    cluster = f" cluster={machine}" if machine else ""
    for each in shares:
        values = f"fairshare={'parent' if each.draws_on else _whole(each)} priority={_priority(each)}"
        yield f"sacctmgr -i modify account where name={each.project}{cluster} set {values}"


def _pbs(shares: Sequence[Share]) -> Iterator[str]:
    """Only a leaf runs jobs, so a project and those that draw on it are the leaves of one group."""
    ids, dependants = count(_FIRST_PBS_ID), defaultdict[str | None, list[Share]](list)
    for each in shares:
        dependants[each.draws_on].append(each)
    for each in dependants[None]:
        group = f"{each.project}+" if each.project in dependants else each.project
        yield f"{group}\t{next(ids)}\troot\t{_whole(each)}"
        if each.project in dependants:
            yield from (
                f"{leaf.project}\t{next(ids)}\t{group}\t1" for leaf in (each, *dependants[each.project])
            )


def _maui(shares: Sequence[Share]) -> Iterator[str]:
    for each in shares:
        target = "" if each.draws_on else f" FSTARGET={100 * _whole(each) / _ALL_SHARES:.3f}"
        yield f"ACCOUNTCFG[{each.project}]{target} PRIORITY={_priority(each)}"


_DRAINING: dict[str, Callable[[str, str], list[str]]] = {
    "slurm": lambda node, why: ["scontrol", "update", f"nodename={node}", "state=drain", f"reason={why}"],
    "pbs": lambda node, why: ["pbsnodes", "-o", "-C", why, node],
    "torque": lambda node, why: ["pbsnodes", "-o", "-N", why, node],
}


def for_suspects(scheduler: str, suspects: Sequence[Suspect]) -> Directives:
    """Each command lets a node's running jobs finish."""

    def command(each: Suspect) -> str:
        why = f"Rowtide: {each.failures} of {each.jobs} jobs failed for {each.users} users"
        return shlex.join(_DRAINING[scheduler](each.node, why))

    return Directives(
        [command(each) for each in suspects if _is_plain(each.node, scheduler)],
        [each.node for each in suspects if not _is_plain(each.node, scheduler)],
    )

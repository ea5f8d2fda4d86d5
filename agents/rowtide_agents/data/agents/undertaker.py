"""The Undertaker erases files and collections whose lifetimes have ended."""

from datetime import datetime, timedelta

from rowtide_agents.data.agents.rounds import earliest
from rowtide_agents.data.catalog.rows import Collection, Expiry, File
from rowtide_agents.data.catalog.work import PAGE, Work
from rowtide_agents.data.keeping.forgetting import forget
from rowtide_agents.data.keeping.hindering import hindrances
from rowtide_agents.data.keeping.holdings import holdings

_LOOK_AGAIN = timedelta(hours=1)


def due(work: Work) -> datetime | None:
    return earliest(work, Expiry.c.due_at)


def act(work: Work) -> None:
    found = work.find(Expiry, Expiry.c.due_at <= work.now, order=[Expiry.c.due_at], limit=PAGE)
    expiries = {each.did: each for each in found}
    doomed: list[File | Collection] = [
        *work.among(Collection, "did", expiries),
        *work.among(File, "did", expiries),
    ]
    held_back, ended = hindrances(work, list(expiries)), []
    for each in doomed:
        assert each.expires_at
        if each.expires_at > work.now:
            expiries[each.did].due_at = each.expires_at
        elif each.did in held_back:
            expiries[each.did].due_at = work.now + _LOOK_AGAIN
        else:
            ended.append(each)
    for collection in (each for each in ended if isinstance(each, Collection)):
        forget(work, [collection])
    with holdings(work, (each.did for each in ended if isinstance(each, File))) as held:
        for holding in held.values():
            holding.erase()

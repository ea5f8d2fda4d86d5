"""The accounting agent's step. The ledger, the balances, usage and suspense change in one transaction."""

from datetime import UTC, datetime, time
from decimal import localcontext

from rowtide_agents.accounting import tables
from rowtide_agents.accounting.accounts import Accounts
from rowtide_agents.accounting.charges import Charges
from rowtide_agents.accounting.charging import Charging
from rowtide_agents.accounting.holds import Holds
from rowtide_agents.accounting.ledger import Ledger
from rowtide_agents.accounting.policy import Policy
from rowtide_agents.accounting.requests import Requests
from rowtide_agents.accounting.reviews import Reviews
from rowtide_agents.accounting.rules import plugin_digests
from rowtide_agents.accounting.runs import Runs
from rowtide_agents.accounting.uncovered import Uncovered
from rowtide_agents.accounting.usage import Usage
from rowtide_agents.accounting.waiting import Waiting
from rowtide_agents.applications import Application, Turn

_EXACT_DIGITS = 90
_PEOPLE = ("users", "projects", "members")


def keep_books(turn: Turn) -> None:
    policy, ledger, reviews = Policy.of(turn.references), Ledger(turn), Reviews(turn)
    accounts, usage, waiting = Accounts(turn, policy, ledger), Usage(turn, policy), Waiting(turn)
    holds, uncovered = Holds(turn, accounts), Uncovered(turn, policy)
    charges = Charges(turn, policy, accounts, usage, uncovered)
    runs = Runs(turn, charges)
    charging = Charging(turn, policy, charges, runs, holds, waiting)
    requests = Requests(turn, policy, accounts, holds, charges, runs)

    with localcontext(prec=_EXACT_DIGITS):
        _begin_reviews(turn, policy, reviews, accounts, uncovered)
        holds.release_lapsed()
        waiting.forget_discarded()
        reviews.go_on("usage", usage.review)
        was_moving = reviews.is_under_way("charges")
        if not policy.is_paused:
            reviews.go_on("charges", charges.review)
            reviews.go_on("waiting", charging.retry)
        if was_moving:
            accounts.defer_expiry(reviews.is_under_way("charges") and not policy.is_paused)
        for jobs in turn.arrivals("jobs"):
            charging.take(jobs)
        for asked in turn.arrivals("requests"):
            requests.take(asked)
        for part in (runs, waiting, holds, usage, accounts, ledger):
            part.close()

    progress = {
        "activity": "charging",
        "is_paused": policy.is_paused,
        "has_suspended": waiting.has_suspended(),
    }
    if reviews.has_changed("progress", "pauses", also=progress["has_suspended"]):
        turn.publish("progress", [progress])
    day = accounts.next_change()
    moments = holds.next_lapse(), datetime.combine(day, time(), UTC) if day else None
    turn.due = min(filter(None, moments), default=None)


def _begin_reviews(
    turn: Turn, policy: Policy, reviews: Reviews, accounts: Accounts, uncovered: Uncovered
) -> None:
    if reviews.has_changed("accounts", "allocations", *_PEOPLE, also=turn.now.date()) and accounts.review():
        reviews.begin("charges")
    if reviews.has_changed("payers", "allocations", "projects") and uncovered.calls_for_review():
        reviews.begin("charges")
    if reviews.has_changed("prices", "rates"):
        reviews.begin("charges")
    if reviews.has_changed("labels", "machines", *_PEOPLE):
        reviews.begin("usage")
    if reviews.has_changed("set-up", *tables.REFERENCES, also=plugin_digests(policy.rules)):
        reviews.begin("waiting")


ACCOUNTING = Application(
    format=1,
    statements=tables.STATEMENTS,
    streams=list(tables.STREAMS),
    references=list(tables.REFERENCES),
    outputs=list(tables.OUTPUTS),
    answers={"decisions": "requests"},
    step=keep_books,
)

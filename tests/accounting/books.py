"""Reads the books, and holds them to what must always be true."""

from collections import Counter
from decimal import Decimal


async def put(centre, table, *rows):
    await centre.db.publish(f"accounting.{table}", rows)


async def rows(centre, sql, parameters=None):
    return [tuple(row.values()) for row in await centre.query(sql, parameters)]


async def balances(centre, column="balance"):
    return dict(
        await rows(centre, f"SELECT coalesce(allocation, account), {column} FROM accounting.balances")
    )


async def entries(centre, account):
    sql = "SELECT kind, amount FROM accounting.ledger WHERE account = ? ORDER BY entry"
    return await rows(centre, sql, [account])


async def costs(centre):
    """By run, for those that have ever been charged."""
    sql = "SELECT run_id, sum(amount) FROM accounting.ledger WHERE account LIKE 'machine:%' GROUP BY run_id"
    return dict(await rows(centre, sql))


async def reasons(centre):
    return sorted(reason for (reason,) in await rows(centre, "SELECT reason FROM suspense(accounting.jobs)"))


async def audit(centre):
    ledger = await rows(centre, "SELECT entry, account, amount FROM accounting.ledger")
    by_entry, by_account = Counter(), Counter()
    for entry, account, amount in ledger:
        by_entry[entry] += amount
        by_account[account] += amount
    assert not any(by_entry.values())
    assert sorted(entry for entry, *_ in ledger) == sorted([*range(1, len(by_entry) + 1)] * 2)
    shown = dict(await rows(centre, "SELECT account, balance FROM accounting.balances WHERE balance <> 0"))
    own = ("allocation:", "project:")
    assert shown == {name: total for name, total in by_account.items() if total and name.startswith(own)}
    spent = dict(await rows(centre, "SELECT account, spent FROM accounting.balances WHERE spent <> 0"))
    used = "SELECT account, sum(charged) AS total FROM accounting.usage GROUP BY ALL HAVING total <> 0"
    assert dict(await rows(centre, used)) == spent
    held = "SELECT allocation, sum(amount) AS total FROM accounting.holds GROUP BY ALL HAVING total <> 0"
    assert dict(await rows(centre, held)) == {k: v for k, v in (await balances(centre, "held")).items() if v}
    assert sum(by_account.values(), Decimal(0)) == 0

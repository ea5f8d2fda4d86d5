"""Usage accounting: jobs are charged to projects' allocations, in a double-entry ledger."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rowtide_agents.accounting.blocking import Accounting

__all__ = ["Accounting"]


def __getattr__(name: str) -> object:
    """On first use, since the command line imports this package to start."""
    if name not in __all__:
        raise AttributeError(name)
    from rowtide_agents.accounting.blocking import Accounting

    return Accounting

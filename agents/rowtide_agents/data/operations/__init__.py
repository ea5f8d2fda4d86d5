"""All that a user can ask. The Python API and the HTTP routes are both made from these functions."""

from typing import Any

from rowtide_agents.data.operations import (
    accounts,
    checking,
    collections,
    downloads,
    elements,
    explaining,
    lifetimes,
    metadata,
    oversight,
    replicas,
    rules,
    scopes,
    searching,
    subscriptions,
    uploads,
)
from rowtide_agents.data.operations.operation import Operation

OPERATIONS: dict[str, Operation[..., Any]] = {
    each.name: each
    for module in (
        scopes,
        collections,
        lifetimes,
        metadata,
        searching,
        elements,
        rules,
        explaining,
        replicas,
        uploads,
        downloads,
        subscriptions,
        accounts,
        checking,
        oversight,
    )
    for each in vars(module).values()
    if isinstance(each, Operation)
}

"""Trims what has expired, but never what an agent has yet to read, and never an adopted topic."""

from collections.abc import Sequence

from rowtide.catalog import Table
from rowtide.catalog.applications import PROMPTS
from rowtide.clock import micros
from rowtide.coordination.log_clock import log_time
from rowtide.engine import Engine
from rowtide.log import Log, Positions, Topic
from rowtide.log.leaps import offsets_between
from rowtide_agents.holds import Hold, holds
from rowtide_agents.steps import Hosted
from rowtide_agents.views.agent import ViewAgent


async def trim_table(engine: Engine, table: Table, agents: Sequence[Hosted | Hold]) -> dict[str, int]:
    """Returns, by agent, how many expired offsets are kept because it has not read them."""
    log, archives = engine.log, engine.catalog.archives
    if table.definition.key:
        ends = await log.ends(table.moves.partitions)
        await _trim(log, table.moves, ends, ends, agents)
    for agent in agents:
        if isinstance(agent, ViewAgent) and agent.view.table.id == table.id and agent.generation.exchange:
            ends = await log.ends(agent.generation.exchange.partitions)
            await _trim(log, agent.generation.exchange, ends, ends, [agent])
    if (prompts := table.topics.get(PROMPTS)) and any(prompts in agent.inputs for agent in agents):
        ends = await log.ends(prompts.partitions)
        await _trim(log, prompts, ends, ends, agents)
    retention = table.definition.options.history_retention
    if not retention or table.adoption:
        return {}
    # Deleting goes by the log's clock, since a worker whose own was fast would delete too much.
    oldest = await log_time(log) - micros(retention) // 1000
    expired = await log.starts(table.tuples.partitions, since=max(0, oldest))
    # An archive that is created after this look begins later than anything that had expired before it.
    await engine.catalog.refresh()
    is_altered = engine.catalog.current(table).definition.options.history_retention != retention
    if is_altered or archives.of(table, state="creating"):
        return {}
    # A view, a sink or an application that is newer than the list of agents holds it back too.
    sinks = (each for each in engine.catalog.connectors.sinks_of(table.id) if each.state == "ready")
    readers = {each.agent_id for each in engine.catalog.views.reading(table)}
    readers |= {each.agent_id for each in sinks}
    readers |= {each.agent_id for each in engine.catalog.applications.all() if table.tuples in each.inputs}
    readers |= {each.id for each in holds(engine.catalog) if table.tuples in each.inputs}
    if readers - {agent.id for agent in agents}:
        return {}
    archived = expired
    for archive in archives.of(table):
        chains = await engine.archives.chains(archive)
        archived = {partition: min(end, chains[partition.number].end) for partition, end in archived.items()}
    return await _trim(log, table.tuples, expired, archived, agents)


async def _trim(
    log: Log, topic: Topic, expired: Positions, limit: Positions, agents: Sequence[Hosted | Hold]
) -> dict[str, int]:
    before, held = dict(limit), {}
    for agent in agents:
        if topic in agent.inputs:
            read = await log.committed(agent.id, topic.partitions)
            held[agent.name] = sum(offsets_between(read[each], end) for each, end in expired.items())
            before = {partition: min(end, read[partition]) for partition, end in before.items()}
    if any(before.values()):
        await log.trim(before)
    return held

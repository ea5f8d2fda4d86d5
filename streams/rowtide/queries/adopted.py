"""Says what an answer lacks because its table's topic is someone else's to trim and compact."""

from collections.abc import Sequence

from rowtide.engine import Engine
from rowtide.sql.plan import Scan


async def adoption_warnings(engine: Engine, scans: Sequence[Scan]) -> list[str]:
    """Call it once the scans have been read, so that it covers what was removed meanwhile."""
    warnings = []
    for scan in scans:
        table, topic = scan.table, scan.table.tuples
        if not table.adoption or scan.reading == "suspense":
            continue
        await engine.catalog.adoptions.require_same_partitions(table)
        if scan.reads_store:
            if engine.catalog.adoptions.has_missed(table):
                warnings.append(
                    f"The topic {topic.name} removed records before a worker had read them, "
                    f"so rows of {table.name} may be missing or out of date."
                )
        elif await engine.log.is_compacted(topic):
            warnings.append(f"The topic {topic.name} is compacted, so {table.name} may lack older tuples.")
        elif any((await engine.log.starts(topic.partitions)).values()):
            warnings.append(
                f"The topic {topic.name} has removed its oldest records, so {table.name} lacks them."
            )
    return list(dict.fromkeys(warnings))

"""The migrations make exactly the tables and indexes that the rows declare."""

import sqlalchemy as sa

from rowtide_agents.data.catalog.mapping import KINDS, METADATA
from rowtide_agents.data.catalog.migrations import FORMAT_TABLE
from tests.data.rig import on_both_catalogs


def described(connection):
    def of_index(index):
        return index | {
            "dialect_options": {key: str(each) for key, each in index.get("dialect_options", {}).items()}
        }

    found = sa.inspect(connection)
    return {
        name: (
            [
                (each["name"], repr(each["type"]), each["nullable"], each["default"])
                for each in found.get_columns(name)
            ],
            found.get_pk_constraint(name)["constrained_columns"],
            found.get_table_options(name) if connection.dialect.name == "sqlite" and name in KINDS else None,
            list(map(of_index, found.get_indexes(name))),
        )
        for name in set(found.get_table_names()) - {FORMAT_TABLE.name}
    }


@on_both_catalogs
def test_a_migrated_catalog_is_the_declared_one(rig):
    with rig.catalog._connections.transaction(writes=True) as connection:
        migrated = described(connection)
        METADATA.drop_all(connection)
        METADATA.create_all(connection)
        assert migrated == described(connection)
    assert migrated.keys() == METADATA.tables.keys()

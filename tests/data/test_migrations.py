"""The migrations make exactly the tables and indexes that the rows declare."""

from contextlib import closing

import pytest
import sqlalchemy as sa

from rowtide.errors import FormatTooNew
from rowtide_agents.applications import Site
from rowtide_agents.data.application import open_catalog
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


@on_both_catalogs
@pytest.mark.parametrize("revision", ["2", "9f1c2ab"])
def test_a_newer_catalog_is_refused_by_name_whatever_its_tables_have_become(rig, revision):
    with rig.catalog._connections.transaction(writes=True) as connection:
        connection.execute(FORMAT_TABLE.update().values(version_num=revision))
        connection.exec_driver_sql("ALTER TABLE state DROP COLUMN installation")
    rig.catalog.close()
    for use in (rig.list_scopes, rig.pause, rig.catalog.create, lambda: rig.catalog.unpublished("")):
        with pytest.raises(FormatTooNew, match=f"file catalog has format {revision}"):
            use()


def test_a_newer_dump_is_refused_by_name(tmp_path):
    with (
        closing(open_catalog(Site("test", f"sqlite:///{tmp_path}/new.sqlite"))) as catalog,
        pytest.raises(FormatTooNew, match="file catalog has format 2"),
    ):
        catalog.load([b'{"format": 2}'])

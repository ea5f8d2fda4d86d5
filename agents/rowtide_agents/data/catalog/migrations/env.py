"""Alembic runs this for each migration."""

from alembic import context

from rowtide_agents.data.catalog.migrations import FORMAT_TABLE

context.configure(context.config.attributes["connection"], version_table=FORMAT_TABLE.name)
context.run_migrations()

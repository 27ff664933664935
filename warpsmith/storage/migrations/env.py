"""Alembic's entry point. The database hands it a connection that is already in a transaction."""

from alembic import context

from warpsmith.storage.tables import RunRow

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=RunRow.metadata,
    render_as_batch=True,
)
context.run_migrations()

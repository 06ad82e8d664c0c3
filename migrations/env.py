"""Alembic's entry point, for `Database.upgrade_schema` and for the `alembic` command."""

from contextlib import closing
from typing import Literal

from alembic import context
from alembic.autogenerate.api import AutogenContext
from sqlalchemy import Connection, TypeDecorator

from tonefit.db.database import Database
from tonefit.db.engine import resolve_database_url
from tonefit.db.models import Base
from tonefit.settings import load_settings


def render_item(kind: str, item: object, _: AutogenContext) -> str | Literal[False]:
    """Render a custom column type as its storage type, so that revisions import no ORM model."""
    if kind == "type" and isinstance(item, TypeDecorator):
        return f"sa.{item.impl_instance!r}"
    return False


def run_migrations(connection: Connection) -> None:
    context.configure(
        # SQLAlchemy's reflection of Postgres indexes parses only text results.
        connection=connection.execution_options(binary_results=False),
        target_metadata=Base.metadata,
        render_item=render_item,
        transactional_ddl=True,
    )
    with context.begin_transaction():
        context.run_migrations()


if "connection" in context.config.attributes:
    run_migrations(context.config.attributes["connection"])
else:
    settings = load_settings()
    with (
        closing(
            Database(resolve_database_url(settings.database_url, settings.data_dir))
        ) as database,
        database.begin_transaction("migrations") as session,
    ):
        run_migrations(session.connection())

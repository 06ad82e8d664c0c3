"""The population, fitted once for every server that starts on this corpus."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "population_pieces",
        sa.Column("number", sa.Integer, nullable=False, autoincrement=False),
        sa.Column("built_from", sa.String, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("number", name="pk_population_pieces"),
    )

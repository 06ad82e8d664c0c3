"""Users' tokens, and live calls' events."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "tokens",
        sa.Column("digest", sa.String, nullable=False),
        sa.Column("user_id", sa.String, nullable=False),
        sa.Column("scope", sa.String, nullable=False),
        sa.Column("expires_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_tokens"),
        sa.Index("ix_tokens_user_id", "user_id"),
    )
    op.create_table(
        "events",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        sa.Column("user_id", sa.String, nullable=False),
        sa.Column("body", sa.JSON, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("webhook_due_at", sa.DateTime),
        sa.Column("webhook_attempts", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_events"),
        sa.Index("ix_events_user_id_id", "user_id", "id"),
        sa.Index("ix_events_created_at", "created_at"),
        sa.Index("ix_events_webhook_due_at", "webhook_due_at"),
        sqlite_autoincrement=True,
    )

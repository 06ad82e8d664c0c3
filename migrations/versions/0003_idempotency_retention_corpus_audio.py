"""Idempotency keys, an index for retention, and the audio of imported corpora."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("samples", sa.Column("idempotency_key", sa.String))
    op.add_column("samples", sa.Column("request_digest", sa.String))
    op.create_index(
        "ix_samples_user_key_idempotency_key",
        "samples",
        ["user_key", "idempotency_key"],
        unique=True,
    )
    op.create_index("ix_samples_label_created_at", "samples", ["label", "created_at"])
    op.create_table(
        "corpus_audio",
        sa.Column("row_id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        sa.Column("flac", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("row_id", name="pk_corpus_audio"),
        sa.ForeignKeyConstraint(
            ["row_id"], ["corpus_rows.id"], "fk_corpus_audio_row_id", ondelete="CASCADE"
        ),
    )

"""Users, their samples and models, and the corpus."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _create_foreign_key(table: str, column: str, parent: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint([column], [parent], f"fk_{table}_{column}", ondelete="CASCADE")


def upgrade() -> None:
    op.create_table(
        "users",
        sa.Column("key", sa.String, nullable=False),
        sa.Column("id", sa.String, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_users"),
        sa.UniqueConstraint("id", name="uq_users_id"),
    )
    op.create_table(
        "samples",
        sa.Column("id", sa.String, nullable=False),
        sa.Column("user_key", sa.String, nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("label", sa.String),
        sa.Column("duration_s", sa.Double, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("prediction", sa.JSON, nullable=False),
        sa.Column("extractor", sa.String, nullable=False),
        sa.Column("vector", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_samples"),
        _create_foreign_key("samples", "user_key", "users.key"),
        sa.Index("ix_samples_user_key_position", "user_key", "position", unique=True),
        sa.Index("ix_samples_user_key_label_position", "user_key", "label", "position"),
        sa.Index("ix_samples_user_key_extractor", "user_key", "extractor"),
    )
    op.create_table(
        "sample_audio",
        sa.Column("sample_id", sa.String, nullable=False),
        sa.Column("flac", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("sample_id", name="pk_sample_audio"),
        _create_foreign_key("sample_audio", "sample_id", "samples.id"),
    )
    op.create_table(
        "models",
        sa.Column("user_key", sa.String, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("built_from", sa.String, nullable=False),
        sa.Column("signature", sa.LargeBinary, nullable=False),
        sa.Column("pickle", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("user_key", name="pk_models"),
        _create_foreign_key("models", "user_key", "users.key"),
    )
    op.create_table(
        "corpus_sources",
        sa.Column("name", sa.String, nullable=False),
        sa.Column("digest", sa.String, nullable=False),
        sa.Column("extractor", sa.String, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_corpus_sources"),
    )
    op.create_table(
        "corpus_rows",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        sa.Column("source", sa.String, nullable=False),
        sa.Column("speaker", sa.String, nullable=False),
        sa.Column("condition", sa.String, nullable=False),
        sa.Column("emotion", sa.String, nullable=False),
        sa.Column("vector", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_corpus_rows"),
        _create_foreign_key("corpus_rows", "source", "corpus_sources.name"),
    )

"""Alembic revisions, installed as `tonefit.migrations` and applied at each start."""

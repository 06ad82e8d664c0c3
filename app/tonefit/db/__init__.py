"""The schema and all SQL. Query functions take a `Session` that `Database` opens."""

from sqlalchemy import orm

# Other layers only pass a session on, and do not import SQLAlchemy.
type Session = orm.Session

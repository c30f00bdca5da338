"""Alembic revisions, applied whenever a store is opened."""

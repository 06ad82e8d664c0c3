"""Embed speech as fixed-length vectors."""

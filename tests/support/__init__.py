"""Helpers for the tests. The benchmarks import `server` and `database`, so mypy checks those."""

"""The `tonefit` command."""

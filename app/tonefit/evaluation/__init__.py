"""Evaluate Tonefit and the papers' baselines on simulated users. `runner.py` is the entry point."""

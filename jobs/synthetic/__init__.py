"""Synthetic speech and noise corpora, so that the demo and the smoke test need no dataset."""

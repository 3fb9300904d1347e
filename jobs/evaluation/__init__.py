"""Evaluate and compare ASR systems on the same clips, with the same scorer."""

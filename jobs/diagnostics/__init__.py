"""Measure a machine or cluster before training: `doctor` and the load test of `plan`."""

"""Benchmarks. Each module times one workload and its baseline in the same run."""

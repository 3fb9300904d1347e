"""Training throughput against the stock tower, for `triveni doctor` and the benchmarks."""

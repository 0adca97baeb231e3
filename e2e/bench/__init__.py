"""Benchmarks, run by `make bench` and `make forecasts`."""

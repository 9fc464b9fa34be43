"""Benchmarks. Each compares us with a peer in the same run; `python -m benchmarks` runs them all."""

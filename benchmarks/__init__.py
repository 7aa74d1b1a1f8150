"""Benchmarks for asv. The comparisons with peers, which asv does not run, are in `compare`."""

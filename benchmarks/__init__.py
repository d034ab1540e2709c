"""The benchmarks of `make bench`. See docs/reference/performance.md for the method.

`run` calls `measure()` in each named module. bare and peers are the baselines; stack, servers,
timing and leak_samples are helpers.
"""

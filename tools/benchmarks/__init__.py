"""Benchmarks: ``python tools/run.py bench [speed | solvers | scaling] --help``."""

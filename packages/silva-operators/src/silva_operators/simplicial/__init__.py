"""Simplicial complexes, attention over them, and their harmonic projection."""

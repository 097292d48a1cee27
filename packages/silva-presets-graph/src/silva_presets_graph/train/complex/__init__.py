"""``silva train complex``: signals on one simplicial complex, from an npz file."""

from silva_presets_graph.train.complex.task import ComplexTask

__all__ = ["ComplexTask"]

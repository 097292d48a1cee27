"""``silva train graph``."""

from silva_presets_graph.train.graph.task import GraphTask

__all__ = ["GraphTask"]

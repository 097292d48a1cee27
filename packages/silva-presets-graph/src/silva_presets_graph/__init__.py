"""SILVA networks for graphs and simplicial complexes."""

from silva_presets_graph.cluster import cluster_graphs
from silva_presets_graph.network import SILVAGraphNetwork
from silva_presets_graph.preset_config import SILVAGraphPresetConfig, silva_graph_preset
from silva_presets_graph.preset_layer import SILVAGraphPresetLayer
from silva_presets_graph.preset_network import SILVAGraphPresetNetwork

__all__ = [
    "SILVAGraphNetwork",
    "SILVAGraphPresetConfig",
    "SILVAGraphPresetLayer",
    "SILVAGraphPresetNetwork",
    "cluster_graphs",
    "silva_graph_preset",
]

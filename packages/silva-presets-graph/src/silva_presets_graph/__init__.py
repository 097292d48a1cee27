"""SILVA networks for graphs and simplicial complexes."""

from silva_presets_graph.chains import chains_graph
from silva_presets_graph.cluster import cluster_graphs
from silva_presets_graph.communities import CommunityEncoder
from silva_presets_graph.diffusion_network import SILVADiffusionNetwork
from silva_presets_graph.encoders import FeatureEncoder, structural_encoding
from silva_presets_graph.message_network import SILVAMessageNetwork
from silva_presets_graph.network import SILVAGraphNetwork
from silva_presets_graph.preset_config import SILVAGraphPresetConfig, silva_graph_preset
from silva_presets_graph.preset_layer import SILVAGraphPresetLayer
from silva_presets_graph.preset_network import SILVAGraphPresetNetwork
from silva_presets_graph.simplicial.layer import SILVASimplicialLayer
from silva_presets_graph.simplicial.network import SILVASimplicialNetwork
from silva_presets_graph.simplicial.san import SAN

__all__ = [
    "SAN",
    "CommunityEncoder",
    "FeatureEncoder",
    "SILVADiffusionNetwork",
    "SILVAGraphNetwork",
    "SILVAGraphPresetConfig",
    "SILVAGraphPresetLayer",
    "SILVAGraphPresetNetwork",
    "SILVAMessageNetwork",
    "SILVASimplicialLayer",
    "SILVASimplicialNetwork",
    "chains_graph",
    "cluster_graphs",
    "silva_graph_preset",
    "structural_encoding",
]

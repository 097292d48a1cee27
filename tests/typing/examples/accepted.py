"""Uses that mypy must accept, beside the grid that the test writes out."""

from torch import nn
from torch_geometric.nn import GCNConv
from user_modules import NeedsEdges, Neighbours, Whole

from silva_operators import LocalBranch, LocalOperator, SILVALayer, check_operator
from silva_presets_graph import SILVAGraphNetwork, SILVAGraphPresetNetwork, silva_graph_preset

names = ("gat", "graph")
SILVAGraphNetwork(4, [8, 8], 2, local=names, local_kwargs=[{"heads": 2}, None])

annotated: list[LocalBranch] = [Neighbours(), NeedsEdges(), "gat", None]
SILVALayer(4, 8, local=annotated)

operator: LocalOperator = Neighbours()
SILVALayer(4, 8, local=operator, global_term=None, self_term=nn.Linear(8, 8))
SILVALayer(4, 8, local=GCNConv(8, 8), self_term=nn.Sequential(nn.Linear(8, 8), nn.Tanh()))
SILVALayer(4, 8, local=lambda width: GCNConv(width, width))

network = SILVAGraphPresetNetwork(in_dim=4, out_dim=2, **silva_graph_preset())
network.layers[0].global_term = Whole()
network.layer1.config = network.layer1.config.replace(backward_mode="implicit")
check_operator(Whole(), 8)

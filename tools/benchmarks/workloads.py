"""The speed workloads: default presets at width 64, in float32, with unrolled Picard."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import silva_networks as peer
import torch
from topomodelx.nn.simplicial.san_layer import SANLayer as TopoModelXLayer
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Batch

from benchmarks import data
from benchmarks.baselines import PlainGAT, TorchdeqNetwork
from silva_operators import SANLayer, SimplicialComplex
from silva_presets_graph import SILVAGraphPresetNetwork, cluster_graphs
from silva_presets_molecular import SILVAMolecularRegressor
from silva_presets_vision import SILVAVisionVectorClassifier

OURS, TORCHDEQ, SILVA_NETWORKS = "ours", "torchdeq + PyG", "silva-networks"


@dataclass
class Workload:
    models: dict[str, nn.Module]
    inputs: dict[str, Any]
    target: Tensor
    loss: Callable[[Tensor, Tensor], Tensor]
    products: list[tuple[int, int, int, int]] = field(default_factory=list)
    """The dense products that the equations need in a forward pass: count, then the three sizes."""
    same_function: tuple[str, ...] = ()
    """The peers that share our weights, and so must give our output."""


def _graph(graph: Any, classes: int, plain_depth: int | None, **options: Any) -> Workload:
    nodes, features = graph.x.shape
    reference = peer.SILVAGraphPresetNetwork(features, 64, classes, **options)
    ours = SILVAGraphPresetNetwork(features, 64, classes, **options)
    weights = {name: weight.detach() for name, weight in ours.named_parameters()}
    reference.load_state_dict(weights)
    models: dict[str, nn.Module] = {OURS: ours, SILVA_NETWORKS: reference}
    products = [(1, nodes, features, 64), (31, nodes, 64, 64)]
    same = [SILVA_NETWORKS]
    if plain_depth is None:
        products.append((90, nodes, 64, 64))
        same = []  # a near tie among the k best falls either way in float32
    else:
        models[TORCHDEQ] = TorchdeqNetwork(copy.deepcopy(ours))
        models[f"plain {plain_depth}-layer GAT"] = PlainGAT(features, classes, plain_depth)
        same.append(TORCHDEQ)
    inputs = {"x": graph.x, "edge_index": graph.edge_index, "batch": graph.batch}
    return Workload(models, inputs, graph.y, functional.cross_entropy, products, tuple(same))


def _zinc() -> Workload:
    batch = data.zinc(128)
    models = {OURS: SILVAMolecularRegressor(64), SILVA_NETWORKS: peer.SILVAMolecularRegressor(64)}
    inputs = {name: batch[name] for name in ("x", "edge_index", "edge_attr", "batch")}
    products = [(3, batch.num_nodes, 64, 64), (40, batch.num_nodes, 64, 256)]
    return Workload(models, inputs, batch.y, functional.l1_loss, products)


def _mnist(width: int) -> Workload:
    images, labels = data.mnist(128)
    models = {
        OURS: SILVAVisionVectorClassifier(784, width, 10),
        SILVA_NETWORKS: peer.SILVAVisionVectorClassifier(784, width, 10),
    }
    products = [(1, 128, 784, width), (60, 128, width, width)]
    return Workload(models, {"x": images}, labels, functional.cross_entropy, products)


def _san() -> Workload:
    cells = SimplicialComplex.from_simplices(data.citation_simplices(4))
    up, down = cells.laplacian_up(2), cells.laplacian_down(2)
    ours, reference = SANLayer(32, 32), TopoModelXLayer(32, 32)
    reference.load_state_dict(ours.state_dict())
    x = torch.randn(up.shape[0], 32)
    # The peer needs the projector as a dense matrix, so both get that.
    projection = cells.projector(2)(torch.eye(len(x)))
    inputs = {"x": x, "laplacian_up": up, "laplacian_down": down, "projection_mat": projection}
    models = {OURS: ours, "topomodelx": reference}
    return Workload(models, inputs, x, functional.mse_loss, same_function=("topomodelx",))


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "cora": lambda: _graph(data.cora(), 7, plain_depth=2),
    "cluster": lambda: _graph(Batch.from_data_list(list(cluster_graphs(32))), 6, plain_depth=4),
    "topk": lambda: _graph(data.cora(), 7, None, attention_mode="topk"),
    "zinc": _zinc,
    "mnist": partial(_mnist, 64),
    "wide": partial(_mnist, 256),
    "san": _san,
}

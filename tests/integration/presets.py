"""Every preset at a tiny size, with inputs that can be batched in any combination."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, combinations
from typing import NamedTuple

import torch

import silva_presets_graph as graph
import silva_presets_molecular as molecular
import silva_presets_vision as vision
from silva_operators import SimplicialComplex

FEATURES, WIDTH, OUTPUTS = 3, 8, 2


class Shape(NamedTuple):
    """A graph without features. Each kind of input makes one system of it."""

    nodes: int
    edges: list[tuple[int, int]]


def both_ways(nodes, pairs):
    return Shape(nodes, [edge for a, b in pairs for edge in ((a, b), (b, a))])


def ring(nodes):
    """A cycle with one chord, which closes a triangle."""
    return both_ways(nodes, [(0, 2), *((i, (i + 1) % nodes) for i in range(nodes))])


def star(nodes):
    return both_ways(nodes, [(0, leaf) for leaf in range(1, nodes)])


def clique(nodes):
    return both_ways(nodes, combinations(range(nodes), 2))


def edge_index_of(shape):
    return torch.tensor(shape.edges, dtype=torch.long).reshape(-1, 2).T


def graph_sample(shape):
    return {"x": torch.randn(shape.nodes, FEATURES), "edge_index": edge_index_of(shape)}


def molecule_sample(shape):
    bonds = torch.randint(4, (len(shape.edges),))
    return graph_sample(shape) | {"x": torch.randint(21, (shape.nodes,)), "edge_attr": bonds}


def measured_molecule_sample(shape):
    return graph_sample(shape) | {"edge_attr": torch.randn(len(shape.edges), 2)}


def image_sample(shape, side=4):
    return {"x": torch.randn(1, 1, side, side)}


def flow_sample(shape):
    complex = SimplicialComplex.from_graph(edge_index_of(shape), shape.nodes)
    return {"x": torch.randn(complex.num_simplices(1), FEATURES), "complex": complex}


def collate_images(samples):
    return {"x": torch.cat([sample["x"] for sample in samples])}


def collate_graphs(samples):
    sizes = [len(sample["x"]) for sample in samples]
    shifted = [s["edge_index"] + n for s, n in zip(samples, accumulate([0, *sizes]), strict=False)]
    rows = [name for name in ("x", "edge_attr") if name in samples[0]]
    return {name: torch.cat([sample[name] for sample in samples]) for name in rows} | {
        "edge_index": torch.cat(shifted, dim=1),
        "batch": torch.repeat_interleave(torch.tensor(sizes)),
        "num_graphs": len(samples),
    }


def collate_complexes(samples):
    union = SimplicialComplex.union(sample["complex"] for sample in samples)
    return collate_images(samples) | {"complex": union}


def collate_laplacians(samples):
    inputs = collate_complexes(samples)
    upper, lower = inputs.pop("complex").neighbourhoods(1)
    return inputs | {"laplacian_up": upper, "laplacian_down": lower}


@dataclass(frozen=True)
class Preset:
    make: Callable[..., torch.nn.Module]
    sample: Callable[[Shape], dict]
    collate: Callable[[list[dict]], dict]
    one_layer: Callable[[float], dict] = lambda alpha: {"alphas": [alpha]}
    pooled: bool = True
    """Whether the output has a row per system, rather than per node."""
    device: str = "cpu"

    def build(self, dtype=torch.float32, **options):
        torch.manual_seed(0)
        return self.make(**options).to(self.device, dtype)

    def build_shallow(self, dtype=torch.float32, alpha=0.5, **options):
        """One layer, for the tests that take long."""
        return self.build(dtype, **self.one_layer(alpha), **options)

    def samples(self, shapes=None):
        torch.manual_seed(1)
        return [self.sample(shape) for shape in shapes or (ring(5), star(4), ring(7))]

    def inputs(self, dtype=torch.float32, samples=None):
        def moved(value):
            if not isinstance(value, torch.Tensor):
                return value
            return value.to(self.device, dtype if value.is_floating_point() else None)

        return {k: moved(v) for k, v in self.collate(samples or self.samples()).items()}

    def split(self, output, samples):
        return output.split([1 if self.pooled else len(sample["x"]) for sample in samples])


def on_graphs(model, one_layer, **options):
    make = partial(model, FEATURES, WIDTH, OUTPUTS, **options)
    return Preset(make, graph_sample, collate_graphs, one_layer, "task" in options)


def on_images(model, *sizes, **options):
    return Preset(partial(model, *sizes, WIDTH, OUTPUTS, **options), image_sample, collate_images)


def on_molecules(sample, **options):
    return Preset(
        partial(molecular.SILVAMolecularRegressor, WIDTH, **options), sample, collate_graphs
    )


def on_complexes(**options):
    make = partial(graph.SILVASimplicialNetwork, FEATURES, WIDTH, OUTPUTS, **options)
    return Preset(make, flow_sample, collate_complexes, pooled="task" in options)


paper_graph = partial(on_graphs, graph.SILVAGraphPresetNetwork, lambda a: {"stack_alphas": [a]})
generic_graph = partial(
    on_graphs, graph.SILVAGraphNetwork, lambda _: {"num_layers": 1}, num_layers=2
)
vector = partial(on_images, vision.SILVAVisionVectorClassifier, 16)

DEFAULTS = {
    "graph": paper_graph(),
    "generic": generic_graph(),
    "vector": vector(),
    "conv": on_images(vision.SILVAConvVisionClassifier, 1, image_size=4),
    "cortex": on_images(vision.SILVAImageCortexClassifier, 1, image_size=4),
    "molecular": on_molecules(molecule_sample),
    "simplicial": on_complexes(),
}
VARIANTS = {
    "graph-topk": paper_graph(attention_mode="topk", k_neighbors=3, task="graph"),
    "graph-mean-static": paper_graph(
        graph_mode="mean", attention_mode="static", task="graph", pooling="max"
    ),
    "graph-local-only": paper_graph(attention_mode="none", local_depth=2),
    "graph-global-only": paper_graph(graph_mode="none", attention_mode="mean"),
    "generic-topk": generic_graph(
        local="topk", global_term="gated_mean", self_term="linear", task="graph", pooling="sum"
    ),
    "vector-multi-head": vector(attention_mode="multi-head"),
    "vector-static": vector(attention_mode="static", graph_mode="none"),
    "molecular-measured": on_molecules(
        measured_molecule_sample, atom_feature_dim=FEATURES, bond_feature_dim=2, pooling="sum"
    ),
    "simplicial-signed": on_complexes(weighting="signed", harmonic="exact", task="complex"),
}
# The models that `silva train` builds, with the others' solver defaults in place of their own.
PLAIN = {"backward_mode": "unrolled", "stop_mode": "absolute", "tol": 1e-6, "backward_tol": 1e-6}
RECIPES = {
    "diffusion": on_graphs(graph.SILVADiffusionNetwork, lambda a: {"alpha": a}, **PLAIN),
    "message": on_graphs(
        graph.SILVAMessageNetwork,
        lambda a: {"alpha": a, "num_layers": 1},
        **PLAIN | {"task": "graph", "ring_size": 3, "contrast": True, "directed": True},
    ),
    "feature-map": replace(
        on_images(vision.SILVAFeatureMapClassifier, 1, image_size=12),
        sample=partial(image_sample, side=12),
        one_layer=lambda a: {"alpha": a},
    ),
    "gated-molecular": Preset(
        partial(molecular.SILVAMolecularNetwork, FEATURES, 2, hidden_dim=WIDTH, **PLAIN),
        measured_molecule_sample,
        collate_graphs,
        lambda a: {"alpha": a, "num_layers": 1},
    ),
}
EQUILIBRIA = DEFAULTS | VARIANTS | RECIPES
SAN = replace(
    on_complexes(), make=partial(graph.SAN, FEATURES, WIDTH, OUTPUTS), collate=collate_laplacians
)
MODELS = EQUILIBRIA | {"san": SAN}
ON_GRAPHS = [name for name, preset in MODELS.items() if preset.collate is collate_graphs]
WITH_REAL_INPUT = [name for name in MODELS if name != "molecular"]


def loss_of(output):
    """A scalar that no symmetry of the output leaves unchanged."""
    values = output.flatten()
    return (values + torch.arange(len(values), device=values.device)).sin().sum()


def gradients(model, inputs, scale=1.0):
    """The output, and every weight's gradient."""
    output = model(**inputs)
    weights = dict(model.named_parameters())
    found = torch.autograd.grad(scale * loss_of(output), list(weights.values()))
    return output.detach(), dict(zip(weights, found, strict=True))


def flat(named):
    return torch.cat([tensor.flatten() for tensor in named.values()])


def relative_error(found, expected):
    return float((found.double() - expected.double()).norm() / expected.double().norm())

"""Every preset compiles as one graph in unrolled mode, and computes the same."""

import pytest
import torch
import torch._inductor.config
from torch import nn
from torch.testing import assert_close

from silva_operators import SILVALayer

from .presets import gradients, ring, star

pytestmark = pytest.mark.skipif(torch.__version__ < "2.14", reason="compiling needs torch 2.14")

SETTINGS = {"max_iter": 2}
# With the other tests below, each family on batches both with and without num_graphs.
CASES = [
    ("graph-topk", {"contraction": 0.9}, "counted"),
    ("graph-mean-static", {"solver": "anderson"}, "counted"),
    ("generic-topk", {}, "uncounted"),
    ("conv", {}, None),
    ("cortex", {"attention_mode": "multi-head"}, None),
    ("molecular", {}, "uncounted"),
    ("simplicial", {}, None),
    ("san", None, None),
    ("diffusion", {}, "counted"),
    ("message", {}, "uncounted"),
    ("feature-map", {}, None),
    ("gated-molecular", {}, "counted"),
]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def assert_compiles(model, inputs, backend):
    expected = gradients(model, inputs)
    model.compile(fullgraph=True, backend=backend)
    assert_close(gradients(model, inputs), expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(("name", "options", "graphs"), CASES, ids=[case[0] for case in CASES])
def test_one_graph(preset, options, graphs):
    model = preset.build() if options is None else preset.build_shallow(**SETTINGS, **options)
    inputs = preset.inputs() | ({"num_graphs": None} if graphs == "uncounted" else {})
    assert_compiles(model.eval(), inputs, "aot_eager")


@pytest.mark.parametrize("name", ["graph"])
def test_default_compilation_needs_no_num_graphs(preset):
    model, inputs = preset.build_shallow(**SETTINGS), preset.inputs() | {"num_graphs": None}
    assert_close(torch.compile(model, backend="eager")(**inputs), model(**inputs))


@pytest.mark.parametrize("name", ["graph"])
def test_one_layer_may_be_compiled(preset):
    model, inputs, graphs = preset.build(**SETTINGS), preset.inputs(), []
    expected = model(**inputs)
    options = {"fullgraph": True, "backend": lambda graph, _: graphs.append(graph) or graph}
    model.layers[0].compile(**options)
    model.layers[1] = torch.compile(model.layers[1], **options)
    assert_close(model(**inputs), expected)
    assert len(graphs) == 2


@pytest.mark.parametrize("name", ["graph"])
def test_inductor(preset):
    model, inputs = preset.build_shallow(**SETTINGS), preset.inputs() | {"num_graphs": None}
    # Trusting the processor's flags saves a trial compilation for each instruction set.
    with torch._inductor.config.patch({"cpp.vec_isa_ok": True}):
        assert_compiles(model, inputs, "inductor")


@pytest.mark.parametrize("name", ["molecular"])
def test_training_on_batches_of_any_size_stops_recompiling(preset):
    model = preset.build_shallow(**SETTINGS)
    model.compile(fullgraph=True, backend="eager", dynamic=True)
    gradients(model, preset.inputs())
    with torch.compiler.set_stance("fail_on_recompile"):
        inputs = preset.inputs(samples=preset.samples([star(9), ring(4), ring(6), star(3)]))
        assert gradients(model, inputs)[0].shape == (4,)
        inputs["edge_index"][1, 0] = 10
        with pytest.raises(ValueError, match="joins graph 0 to graph 1"):
            model(**inputs)


class Neighbours(nn.Module):
    def forward(self, z, edge_index=None):
        return torch.zeros_like(z).index_add(0, edge_index[1], z[edge_index[0]])


class Shifted(nn.Module):
    def forward(self, z, batch):
        return z + batch[:, None]


@pytest.mark.parametrize("name", ["graph"])
def test_custom_modules(preset):
    layer = SILVALayer(3, 8, Neighbours(), Shifted(), nn.Linear(8, 8)).to(preset.device)
    layer.config = layer.config.replace(max_iter=2)
    assert_compiles(layer, preset.inputs(), "eager")

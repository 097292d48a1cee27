"""With the same weights, operators and graph models equal silva-networks in float64."""

import pytest
import torch

import silva_operators as operators
import silva_presets_graph as presets

peer = pytest.importorskip("silva_networks")


def graphs(sizes, width):
    generator = torch.Generator().manual_seed(0)
    batch = torch.repeat_interleave(torch.tensor(sizes))
    linked = torch.rand(len(batch), len(batch), generator=generator) < 0.3
    edge_index = (linked & (batch[:, None] == batch)).nonzero().T
    edge_index = torch.cat([edge_index, edge_index[:, :3]], dim=1)
    x = torch.randn(len(batch), width, generator=generator, dtype=torch.float64)
    return x, {"edge_index": edge_index, "batch": batch if len(sizes) > 1 else None}


def assert_same(ours, theirs, x, prefix="", **inputs):
    ours, theirs = ours.double().eval(), theirs.double().eval()
    ours.load_state_dict({k.removeprefix(prefix): v for k, v in theirs.state_dict().items()})
    found = []
    for model in (ours, theirs):
        leaf = x.clone().requires_grad_()
        out = model(leaf, **inputs)
        out.sin().sum().backward()
        grads = {k.removeprefix(prefix): v.grad for k, v in model.named_parameters()}
        found.append({"output": out, "x": leaf.grad, **grads})
    torch.testing.assert_close(*found, rtol=1e-9, atol=1e-9)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("name", "options", "takes"),
    [
        ("StimulusEncoder", {"hidden_dim": 5, "normalize": True}, ()),
        ("SelfInteraction", {"bias": True}, ()),
        ("GraphLocal", {}, ("edge_index",)),
        ("GraphLocal", {"bias": True}, ("edge_index",)),
        ("GraphAttentionLocal", {}, ("edge_index",)),
        ("GraphAttentionLocal", {"heads": 6, "leaky_relu_slope": 0.05}, ("edge_index",)),
        ("GraphAttentionLocal", {"heads": 5, "concat": False, "bias": True}, ("edge_index",)),
        (
            "GraphAttentionLocal",
            {"edge_dim": 3, "add_self_loops": True},
            ("edge_index", "edge_attr"),
        ),
        ("GraphAttentionLocal", {"edge_dim": 3, "concat": False}, ("edge_index", "edge_attr")),
        ("TopKLocal", {"k": 3, "bias": True}, ()),
        ("TopKLocal", {"k": 100}, ()),
        ("DynamicChannelLocal", {}, ()),
        ("DynamicChannelLocal", {"k": 1, "bias": False}, ()),
        ("DynamicChannelLocal", {"k": 20}, ()),
        ("MeanFieldGlobal", {}, ("batch",)),
        ("StaticMeanFieldGlobal", {"bias": False}, ("batch",)),
        ("GatedMeanFieldGlobal", {}, ("batch",)),
        ("TopKGlobalAttention", {"k": 5}, ("batch",)),
        ("TopKGlobalAttention", {"bias": False}, ()),
        ("ChannelSelfAttentionGlobal", {}, ()),
        ("MultiHeadChannelAttentionGlobal", {"heads": 3}, ()),
        ("StaticChannelGlobal", {}, ()),
    ],
)
def test_operator(name, options, takes):
    x, inputs = graphs([9, 3, 12], 12)
    inputs["edge_attr"] = torch.randn(inputs["edge_index"].shape[1], 3, dtype=torch.float64)
    pair = [getattr(package, name)(12, **options) for package in (operators, peer)]
    assert_same(*pair, x, **{key: inputs[key] for key in takes})


@pytest.mark.parametrize("sizes", [[20], [9, 6, 12]], ids=["one graph", "batch"])
@pytest.mark.parametrize("attention_mode", ["simple", "static", "mean", "topk", "none"])
@pytest.mark.parametrize("graph_mode", ["GAT", "graph_attention", "mean", "graph", "none"])
def test_preset_modes(sizes, graph_mode, attention_mode):
    x, inputs = graphs(sizes, 5)
    options = {"graph_mode": graph_mode, "attention_mode": attention_mode}
    if attention_mode == "topk":
        options["k_neighbors"] = 4
    pair = [package.SILVAGraphPresetNetwork(5, 16, 3, **options) for package in (presets, peer)]
    assert_same(*pair, x, **inputs)


@pytest.mark.parametrize(
    ("hidden_dim", "options"),
    [
        (64, {}),
        (16, {"task": "graph"}),
        (16, {"task": "graph", "pooling": "max", "head_hidden_dims": (7,), "dropout": 0.2}),
        (16, {"local_depth": 2, "num_heads": 2, "layer1_alpha": 0.3, "max_iter": 6}),
        ([8, 12, 4], {"stack_alphas": (0.5, 0.3, 0.2)}),
    ],
)
def test_preset_options(hidden_dim, options):
    x, inputs = graphs([9, 6, 12], 5)
    pair = [p.SILVAGraphPresetNetwork(5, hidden_dim, 3, **options) for p in (presets, peer)]
    assert_same(*pair, x, **inputs)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"self_term": "linear", "normalize": False, "task": "graph", "pooling": "sum"},
        {"local": ["gat", "graph"], "global_term": ["gated_mean", "channel_attention"]},
    ],
)
def test_generic_network(options):
    x, inputs = graphs([9, 6, 12], 5)
    pair = [package.SILVAGraphNetwork(5, [8, 12], 3, **options) for package in (presets, peer)]
    assert_same(*pair, x, prefix="encoder.", **inputs)


def test_helpers():
    x, inputs = graphs([9, 6, 12], 5)
    for mode in ("mean", "sum", "max"):
        pair = [p.pool_entities(x, inputs["batch"], mode) for p in (operators, peer)]
        torch.testing.assert_close(*pair, rtol=1e-9, atol=1e-9)
    for reduction in ("none", "sum", "mean"):
        pair = [p.quadratic_interaction_energy(x, x.cos(), reduction) for p in (operators, peer)]
        torch.testing.assert_close(*pair, rtol=1e-9, atol=1e-9)
    assert presets.silva_graph_preset(num_heads=2) == peer.silva_graph_preset(num_heads=2)

"""With the same weights, the image models equal silva-networks in float64."""

import pytest
import torch
from torch import nn

import silva_operators as operators
import silva_presets_vision as presets

peer = pytest.importorskip("silva_networks")

ATTENTION_MODES = ["simple", "multi-head", "static", "none"]
CLOSE = {"rtol": 1e-9, "atol": 1e-9}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def randn(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def twins(name, *args, **options):
    return loaded(*(getattr(package, name)(*args, **options) for package in (presets, peer)))


def loaded(ours, theirs):
    for module in theirs.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.running_mean.normal_(std=0.1)
            module.running_var.uniform_(0.5, 1.5)
    ours.double().eval().load_state_dict(theirs.double().eval().state_dict())
    return ours, theirs


def assert_same(models, x, **inputs):
    found = []
    for model in models:
        leaf = x.clone().requires_grad_()
        out = model(leaf, **inputs)
        out.sin().sum().backward()
        grads = {name: weight.grad for name, weight in model.named_parameters()}
        found.append({"output": out, "x": leaf.grad, **grads})
    torch.testing.assert_close(*found, **CLOSE)


@pytest.mark.parametrize("attention_mode", ATTENTION_MODES)
@pytest.mark.parametrize("graph_mode", ["GAT", "GNN", "knn", "none"])
def test_vector_layer_from_a_start_without_ties(graph_mode, attention_mode):
    pair = twins(
        "SILVAVisionVectorLayer", 10, 16, graph_mode=graph_mode, attention_mode=attention_mode
    )
    assert_same(pair, randn(5, 10), z0=randn(5, 16))


def test_vector_layer_options():
    options = {"attention_mode": "multi-head", "k_neighbors": 2, "num_heads": 3}
    assert_same(twins("SILVAVisionVectorLayer", 10, 12, **options), randn(5, 10), z0=randn(5, 12))


@pytest.mark.parametrize("attention_mode", ATTENTION_MODES)
def test_step_and_energies(attention_mode):
    pair = twins("SILVAVisionVectorLayer", 10, 16, attention_mode=attention_mode)
    x, z = randn(5, 10), randn(5, 16)
    torch.testing.assert_close(*(m.f(z, x, return_energy=True) for m in pair), **CLOSE)
    torch.testing.assert_close(*(m(x, z, return_energy_trace=True) for m in pair), **CLOSE)


@pytest.mark.parametrize(
    ("hidden_dim", "options"),
    [
        *((64, {"attention_mode": mode}) for mode in ATTENTION_MODES),
        ([8, 12], {"alphas": (0.4, 0.7), "max_iter": 6, "head_hidden_dims": (7,), "dropout": 0.2}),
    ],
)
def test_vector_classifier(hidden_dim, options):
    pair = twins("SILVAVisionVectorClassifier", 36, hidden_dim, 3, graph_mode="none", **options)
    assert_same(pair, randn(5, 1, 6, 6))


@pytest.mark.parametrize("training", [False, True])
def test_stem(training):
    pair = twins("SILVAConvStem", 2, 7, image_size=12, dropout=0.0)
    assert_same([model.train(training) for model in pair], randn(4, 2, 12, 12))


@pytest.mark.parametrize("attention_mode", ATTENTION_MODES)
@pytest.mark.parametrize("name", ["SILVAConvVisionClassifier", "SILVAImageCortexClassifier"])
def test_stem_classifiers(name, attention_mode):
    pair = twins(name, 3, 16, 4, image_size=8, graph_mode="none", attention_mode=attention_mode)
    assert_same(pair, randn(3, 3, 8, 8))


@pytest.mark.parametrize("name", ["SILVAConvVisionClassifier", "SILVAImageCortexClassifier"])
def test_stem_classifier_defaults_and_widths(name):
    assert_same(twins(name, graph_mode="none"), randn(2, 3, 32, 32))
    options = {"image_size": 8, "graph_mode": "none", "alphas": (0.5, 0.3, 0.9), "max_iter": 7}
    assert_same(twins(name, 1, [8, 12, 12], 4, **options), randn(3, 1, 8, 8))


@pytest.mark.parametrize("internal_depth", [0, 1, 3])
def test_cortex_options(internal_depth):
    options = {"internal_depth": internal_depth, "self_interaction": True, "head_hidden_dims": (5,)}
    pair = twins("SILVAImageCortexClassifier", 1, [8, 12], 4, image_size=8, **options)
    for index, incoming in enumerate([8, 8]):
        layers = [model.cortex.layers[index] for model in pair]
        assert_same(layers, randn(3, incoming), z0=randn(3, layers[0].hidden_dim))


def test_cortex_states():
    pair = twins("SILVAImageCortexClassifier", 1, [8, 12], 4, image_size=8, graph_mode="none")
    x = randn(3, 1, 8, 8)
    outputs = [model(x, return_state=True) for model in pair]
    torch.testing.assert_close(*((o.output, o.state, o.states) for o in outputs), **CLOSE)


@pytest.mark.parametrize("links", ["tanh", "relu", "identity", ["relu"]])
def test_hand_built_cortex(links):
    def build(models, terms):
        first = models.SILVACortexLayer(
            5,
            8,
            state_network=[nn.Linear(8, 3), nn.Tanh(), nn.Linear(3, 8)],
            self_terms=nn.Linear(8, 8),
            local_terms=[terms.GraphLocal(8), terms.GraphAttentionLocal(8)],
            global_terms=terms.MeanFieldGlobal(8),
        )
        second = models.SILVACortexLayer(
            input_encoder=nn.Linear(8, 6),
            state_network=nn.Linear(6, 6),
            activation=torch.sin,
            output_activation=torch.relu,
            normalize=False,
        )
        return models.SILVACortexNetwork([first, second], links=links, head=nn.Linear(6, 2))

    pair = loaded(build(presets, operators), build(peer, peer))
    edge_index = torch.tensor([[0, 1, 2, 3, 4], [1, 2, 0, 4, 3]])
    assert_same(pair, randn(5, 5), edge_index=edge_index, batch=torch.tensor([0, 0, 0, 1, 1]))


def test_cortex_over_feature_maps():
    def build(models):
        encoder, network = nn.Conv2d(1, 4, 3, padding=1), nn.Conv2d(4, 4, 3, padding=1)
        return models.SILVACortexLayer(
            input_encoder=encoder, state_network=network, normalize=False
        )

    assert_same(loaded(build(presets), build(peer)), randn(2, 1, 5, 5))

"""Hooks, overrides, wrappers and assigned branches take effect in every preset."""

import pytest
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.testing import assert_close

from .presets import DEFAULTS, gradients

pytestmark = pytest.mark.parametrize("name", DEFAULTS)
F64 = torch.float64


@pytest.fixture
def model(preset):
    return preset.build(F64, max_iter=3, init="paper").eval()


@pytest.fixture
def inputs(preset):
    return preset.inputs(F64)


def test_watching_every_module_changes_nothing(model, inputs):
    expected, seen = gradients(model, inputs), set()
    for module in model.modules():
        module.register_forward_hook(lambda module, *_: seen.add(module))
    assert_close(gradients(model, inputs), expected)
    terms = [term for layer in model.layers for role in layer.terms().values() for term in role]
    assert seen >= {*model.layers, *terms}


def test_a_silenced_branch_equals_a_removed_one(model, inputs):
    before, layer = model(**inputs), model.layers[-1]
    for term in layer.terms()["local"]:
        term.register_forward_hook(lambda module, args, out: 0 * out)
    silenced = model(**inputs)
    layer.local = None
    assert_close(model(**inputs), silenced)
    assert not torch.allclose(silenced, before)


class Neighbours(nn.Module):
    def __init__(self):
        super().__init__()
        self.proj = nn.Linear(8, 8)

    def forward(self, z, edge_index=None, batch=None):
        return self.proj(z.index_add(0, edge_index[1], z[edge_index[0]]))


def test_an_assigned_module_trains(preset, model, inputs):
    term = model.layers[-1].local = Neighbours().to(preset.device, F64)
    model(**inputs).sin().sum().backward()
    assert term.proj.weight.grad.any()


def test_an_overridden_f_is_what_is_solved(model, inputs):
    expected, calls = gradients(model, inputs), []
    for layer in model.layers:
        layer.f = lambda *args, f=layer.f, **kwargs: calls.append(1) or f(*args, **kwargs)
    assert_close(gradients(model, inputs), expected)
    assert len(calls) == 3 * len(model.layers)


def test_a_layer_may_be_wrapped_for_checkpointing(model, inputs):
    expected = gradients(model, inputs)
    model.layers[-1] = checkpoint_wrapper(model.layers[-1])
    output, found = gradients(model, inputs)
    assert_close((output, [*found.values()]), (expected[0], [*expected[1].values()]))


def test_function_transforms(model, inputs):
    weights = dict(model.named_parameters())

    def total(weights):
        return torch.func.functional_call(model, weights, (), inputs).sin().sum()

    expected = torch.autograd.grad(total(weights), list(weights.values()))
    assert_close(tuple(torch.func.grad(total)(weights).values()), expected)

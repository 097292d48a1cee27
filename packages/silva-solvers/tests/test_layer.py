import copy
import gc
import io
import pickle
import warnings
import weakref

import pytest
import torch
from torch import nn
from torch.nn.utils.parametrizations import spectral_norm
from torch.optim.swa_utils import AveragedModel
from torch.testing import assert_close

from silva_solvers import DEQLayer, SolverConfig

IMPLICIT = SolverConfig(backward_mode="implicit")
X = torch.linspace(-1, 1, 12).view(3, 4)
Z0 = torch.zeros(3, 4)


class Cell(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, z, x, *, gain=0.5):
        return torch.tanh(gain * self.linear(z) + x)


class Plain:
    def start(self, systems, config):
        return lambda z, fz, residual: fz


def test_arguments_reach_the_transition():
    layer = DEQLayer(Cell())
    assert_close(layer(Z0, X, gain=0), X.tanh())
    assert_close(layer(Z0, x=X, return_result=True).z, layer(Z0, X))


def test_the_eval_budget():
    layer = DEQLayer(Cell(), SolverConfig(max_iter=5, eval_max_iter=2, indexing=(1, 4), tol=0))
    assert layer(Z0, X, return_result=True).iterations == 5
    result = layer.eval()(Z0, X, return_result=True)
    assert (result.iterations, len(result.states), layer.config.max_iter) == (2, 2, 5)
    layer.config = layer.config.replace(eval_max_iter=9)
    assert layer(Z0, X, return_result=True).iterations == 9


def test_bad_parts_are_named():
    with pytest.raises(TypeError, match=r"transition.*int"):
        DEQLayer(3)
    with pytest.raises(TypeError, match=r"SolverConfig.*dict"):
        DEQLayer(Cell()).config = {"max_iter": 3}


def test_a_saved_model_restores_its_settings():
    config = SolverConfig(alpha=0.5, solver="anderson").with_unrolled_budget(3)
    saved, loaded = (nn.Sequential(DEQLayer(Cell(), each)) for each in (config, None))
    file = io.BytesIO()
    torch.save(saved.state_dict(), file)
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert state["0.solver_config"].shape == loaded.state_dict()["0.solver_config"].shape
    with pytest.warns(UserWarning, match="solver from 'picard' to 'anderson', alpha from 1"):
        loaded.load_state_dict(state)
    assert loaded[0].config.to_dict() == config.to_dict()
    assert_close(loaded[0](Z0, X), saved[0](Z0, X))
    with warnings.catch_warnings(action="error"):
        loaded.load_state_dict(state)
        loaded.load_state_dict({key: value.float() for key, value in state.items()})
    assert "0.solver_config" in state


def test_weights_without_settings_load_strictly():
    layer = DEQLayer(Cell(), IMPLICIT)
    layer.load_state_dict(dict(DEQLayer(Cell()).named_parameters()), strict=True)
    assert layer.config == IMPLICIT


def test_damaged_settings_are_named():
    state = DEQLayer(Cell()).state_dict()
    state["solver_config"] = state["solver_config"][:20]
    with pytest.raises(ValueError, match=r"solver_config.*Delete it"):
        DEQLayer(Cell()).load_state_dict(state)


def test_a_users_step_rule_survives_loading():
    state = DEQLayer(Cell(), SolverConfig(solver=Plain(), max_iter=7)).state_dict()
    rule = Plain()
    layer = DEQLayer(Cell(), SolverConfig(solver=rule))
    with pytest.warns(UserWarning, match="changed max_iter from None to 7"):
        layer.load_state_dict(state)
    assert layer.config.solver is rule
    with pytest.warns(UserWarning, match="step rule Plain"):
        DEQLayer(Cell(), SolverConfig(max_iter=7)).load_state_dict(state)


def test_functional_call_takes_a_state_dict():
    layer = DEQLayer(Cell())
    assert_close(torch.func.functional_call(layer, layer.state_dict(), (Z0, X)), layer(Z0, X))


def test_copies_after_a_training_step(any_config):
    layer = DEQLayer(Cell(), any_config.with_unrolled_budget(5))
    layer(Z0, X).sum().backward()
    assert all(p.grad.abs().sum() > 0 for p in layer.parameters())
    averaged = AveragedModel(layer, use_buffers=True)
    for _ in range(2):
        averaged.update_parameters(layer)
    for clone in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), averaged):
        assert_close(clone(Z0, X), layer(Z0, X))
    assert not any(m._backward_hooks or m._forward_hooks for m in layer.modules())


@pytest.mark.parametrize("backward", [False, True])
def test_no_graph_outlives_its_output(any_config, backward):
    layer, x = DEQLayer(Cell(), any_config.with_unrolled_budget(3)), X.clone().requires_grad_()
    reference = weakref.ref(x)
    gc.disable()
    try:
        z = layer(Z0, x)
        if backward:
            z.sum().backward()
        del z, x
        assert reference() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("config", [SolverConfig(max_iter=40), IMPLICIT])
def test_a_spectrally_normalised_weight_is_constant_within_a_solve(config):
    cell = Cell()
    nn.init.normal_(cell.linear.weight, std=5)
    spectral_norm(cell.linear)
    seen = []
    hook = cell.register_forward_hook(lambda m, *_: seen.append(m.linear.weight.detach().clone()))
    DEQLayer(cell, config)(Z0, X).sum().backward()
    hook.remove()
    assert all(torch.equal(weight, seen[0]) for weight in seen)
    assert torch.linalg.matrix_norm(seen[0], 2).item() == pytest.approx(1, abs=0.02)

    z, original = Z0, cell.eval().linear.parametrizations.weight.original
    for _ in range(40):
        z = cell(z, X)
    assert_close(original.grad, torch.autograd.grad(z.sum(), original)[0])

"""Every preset's gradients, against finite differences or another exact route."""

import dataclasses

import pytest
import torch
from torch.func import functional_call
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from silva_operators import record_fields
from silva_solvers import ConvergenceError

from .presets import DEFAULTS, EQUILIBRIA, flat, gradients, loss_of, relative_error

F64 = torch.float64
EXACT = {"backward_mode": "implicit", "solver": "anderson", "tol": 1e-12, "backward_tol": 1e-12}
MEASURED = [*(name for name in DEFAULTS if name != "molecular"), "molecular-measured"]


def slope(function, weights, direction, step):
    """A central difference along one direction through all the weights."""
    values = []
    for sign in (1, -1):
        torch.manual_seed(2)
        values.append(function({k: w.detach() + sign * step * direction[k] for k, w in weights}))
    return (values[0] - values[1]) / (2 * step)


def assert_matches_finite_differences(model, inputs, rtol, step=1e-6):
    """The weights are passed in, so this also shows that `functional_call` reaches the solve."""

    def loss(weights):
        return loss_of(functional_call(model, weights, (), inputs))

    weights = {k: w.detach().clone().requires_grad_() for k, w in model.named_parameters()}
    torch.manual_seed(2)
    found = dict(zip(weights, torch.autograd.grad(loss(weights), weights.values()), strict=True))
    # Each tensor contributes alike, so an error in a small gradient cannot hide beside a large one.
    direction = {k: g / g.square().sum().clamp(min=1e-12) for k, g in found.items()}
    noise = {k: torch.randn_like(g) for k, g in found.items()}
    for along in (direction, noise):
        length = flat(along).norm()
        along = {k: v / length for k, v in along.items()}
        with torch.no_grad():
            measured = slope(loss, weights.items(), along, step)
        assert_close(flat(found) @ flat(along), measured, rtol=rtol, atol=rtol * 1e-4)


@pytest.mark.parametrize("name", EQUILIBRIA)
def test_implicit_alone_converges_and_matches_finite_differences(preset):
    """In training mode, and with nothing but `backward_mode` set."""
    out = preset.build(backward_mode="implicit")(**preset.inputs(), return_results=True)
    loss_of(out.output).backward()
    assert all(result.converged and not result.failed for result in out.solver_results)
    model = preset.build(F64, backward_mode="implicit")
    assert_matches_finite_differences(model, preset.inputs(F64), rtol=2e-3, step=1e-5)


@pytest.mark.parametrize("name", DEFAULTS)
@pytest.mark.parametrize("solver", ["picard", "anderson", "broyden"])
def test_unrolled_is_the_derivative_of_what_was_computed(preset, solver):
    model = preset.build(F64, solver=solver, max_iter=4, tol=0, init="paper")
    assert_matches_finite_differences(model, preset.inputs(F64), rtol=1e-5, step=1e-7)


@pytest.mark.parametrize("name", DEFAULTS)
def test_equilibrium_modes_agree_as_far_as_they_should(preset):
    def gradient(**options):
        model = preset.build_shallow(F64, alpha=1.0, **EXACT | options).eval()
        return flat(gradients(model, preset.inputs(F64))[1])

    exact = gradient()
    for options, limit in [
        ({"solver": "picard", "backward_solver": "picard"}, 1e-8),
        ({"solver": "broyden", "backward_solver": "broyden"}, 1e-8),
        ({"backward_solver": "anderson"}, 1e-8),
        ({"backward_mode": "neumann", "neumann_terms": 20}, 1e-3),
        ({"backward_mode": "phantom", "phantom_steps": 20}, 1e-3),
        ({"backward_mode": "shine", "solver": "broyden", "shine_refine_steps": 10}, 1e-3),
        ({"backward_mode": "jfb"}, 0.9),
    ]:
        assert relative_error(gradient(**options), exact) < limit, options


@pytest.mark.parametrize("name", DEFAULTS)
def test_implicit_gradient_scales_with_the_loss(preset):
    model, inputs = preset.build_shallow(backward_mode="implicit").eval(), preset.inputs()
    whole, tiny, zero = (flat(gradients(model, inputs, s)[1]) for s in (1, 1e-7, 0))
    assert relative_error(tiny * 1e7, whole) < 1e-4
    assert not zero.any()


@pytest.mark.parametrize("name", ["graph", "generic", "vector", "simplicial"])
def test_eval_mode_gives_the_same_gradients(preset):
    model, inputs = preset.build_shallow(backward_mode="implicit"), preset.inputs()
    assert_close(gradients(model.train(), inputs), gradients(model.eval(), inputs))


@pytest.mark.parametrize("name", ["graph", "vector", "molecular", "simplicial"])
def test_one_layer_applied_twice(preset):
    model = preset.build(F64, **EXACT)
    if len(model.layers) == 1:
        model = preset.build(F64, alphas=(0.5, 0.5), **EXACT)
    model.layers.append(model.layers[1])
    if hasattr(model, "connectors"):
        model.connectors.append(model.connectors[0])
        model.edge_projectors.append(model.edge_projectors[0])
    assert_matches_finite_differences(model, preset.inputs(F64), rtol=1e-4, step=1e-5)


@pytest.mark.parametrize("name", ["molecular"])
@pytest.mark.parametrize("options", [EXACT, {"max_iter": 3, "dropout_mode": "variational"}])
def test_two_forwards_then_one_backward_keep_their_masks(preset, options):
    model, inputs = preset.build(F64, dropout=0.3, **options), preset.inputs(F64)
    torch.manual_seed(2)
    apart = flat(gradients(model, inputs)[1]) + flat(gradients(model, inputs)[1])
    torch.manual_seed(2)
    (loss_of(model(**inputs)) + loss_of(model(**inputs))).backward()
    assert_close(flat({k: w.grad for k, w in model.named_parameters()}), apart)


@pytest.mark.parametrize("name", ["molecular"])
def test_a_seed_gives_the_same_masks_with_and_without_a_gradient(preset):
    """Reentrant checkpointing relies on it."""
    model, inputs, outputs = preset.build(backward_mode="implicit"), preset.inputs(), []
    for recording in (False, True):
        torch.manual_seed(2)
        with torch.set_grad_enabled(recording):
            outputs.append(model(**inputs))
    assert_close(*outputs)


@pytest.mark.parametrize("name", DEFAULTS)
@pytest.mark.parametrize("options", [EXACT, {"max_iter": 3}], ids=["implicit", "unrolled"])
def test_activation_checkpointing_changes_nothing(preset, options):
    model, inputs = preset.build_shallow(F64, **options), preset.inputs(F64)
    torch.manual_seed(2)
    expected = gradients(model, inputs)[1]
    torch.manual_seed(2)
    loss_of(checkpoint(model, use_reentrant=False, **inputs)).backward()
    assert_close({k: w.grad for k, w in model.named_parameters()}, expected)


def force_loss(model, inputs, weights):
    x = inputs["x"].clone().requires_grad_()
    energy = loss_of(functional_call(model, weights, (), inputs | {"x": x}))
    return torch.autograd.grad(energy, x, create_graph=True)[0].square().sum()


@pytest.mark.parametrize("name", [*MEASURED, "graph-topk", "generic-topk", "vector-multi-head"])
@pytest.mark.parametrize(
    "options",
    [EXACT | {"derivative_order": 2}, {"max_iter": 3}, {"max_iter": 3, "contraction": 0.5}],
    ids=["implicit", "unrolled", "contraction"],
)
def test_a_loss_on_forces_has_exact_gradients(preset, options):
    model, inputs = preset.build_shallow(F64, **options).eval(), preset.inputs(F64)
    weights = dict(model.named_parameters())
    force_loss(model, inputs, weights).backward()
    along = {k: torch.randn_like(w) for k, w in weights.items()}
    found = sum((w.grad * along[k]).sum() for k, w in weights.items() if w.grad is not None)
    measured = slope(lambda moved: force_loss(model, inputs, moved), weights.items(), along, 1e-7)
    assert_close(found, measured.detach(), rtol=1e-3, atol=1e-10)


@pytest.mark.parametrize("name", MEASURED)
def test_a_second_derivative_that_would_be_wrong_raises(preset):
    model = preset.build_shallow(F64, **EXACT).eval()
    with pytest.raises(RuntimeError, match="derivative_order"):
        force_loss(model, preset.inputs(F64), dict(model.named_parameters())).backward()


@pytest.mark.parametrize("name", DEFAULTS)
def test_implicit_without_an_equilibrium_raises(preset):
    model = preset.build(backward_mode="implicit", max_iter=2)
    with pytest.raises(ConvergenceError, match=r"systems? \d.*residual.*max_iter"):
        model(**preset.inputs())


@pytest.mark.parametrize("name", ["graph", "generic", "vector-static", "molecular", "simplicial"])
def test_a_warm_start_does_not_shorten_the_gradient(preset):
    model = preset.build_shallow(F64, alpha=1.0, max_iter=50).eval()
    with record_fields(model) as fields:
        model(**preset.inputs(F64))
    (field,) = fields
    cold = field.equilibrium()
    warm = dataclasses.replace(field, start=cold.detach()).equilibrium()
    slopes = [torch.autograd.grad(loss_of(z), field.stimulus)[0] for z in (cold, warm)]
    assert relative_error(*slopes) < 1e-6

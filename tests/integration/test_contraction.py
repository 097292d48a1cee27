"""With `contraction=0.9`, no weights, graph or pair of states beats the stated bound."""

import pytest
import torch

from silva_operators import record_fields
from silva_solvers import SolverConfig

from .presets import DEFAULTS, EQUILIBRIA, Shape, clique, ring, star

F64 = torch.float64
HOSTILE = [
    star(30),
    Shape(12, [(leaf, 0) for leaf in range(1, 12)]),
    Shape(12, [(0, leaf) for leaf in range(1, 12)]),
    Shape(3, [(0, 1)] * 9 + [(1, 2)]),
    clique(6),
    ring(4),
]


def rescale(model, largest, spread=1.5):
    """Scale each weight tensor by up to `largest`; a spread lets every term get to dominate."""
    with torch.no_grad():
        for weight in model.parameters():
            weight.mul_(largest ** (1 - spread * float(torch.rand(())) ** 2))


def fields_of(model, inputs):
    with record_fields(model) as fields:
        model(**inputs)
    return fields


def sizes(rows, field, norm):
    """Each system's norm."""
    batch, squares = field.context.structure.inputs()["batch"], rows.flatten(1).square().sum(1)
    totals = squares.new_zeros(field.context.structure.num_graphs)
    totals = totals.scatter_reduce(0, batch, squares, "amax" if norm == "max" else "sum")
    return (totals + 1e-300).sqrt()


def gains(field, norm, z, change):
    def step(state):
        torch.manual_seed(3)  # one dropout mask, as within a solve
        return field.step(state)

    return sizes(step(z + change) - step(z), field, norm) / sizes(change, field, norm)


def search(model, inputs):
    """The largest gain found by random pairs, then ascent over the weights and the pair."""
    norm, (field,) = model.layers[0].contraction_norm, fields_of(model, inputs)
    found = []
    with torch.no_grad():
        for size, distance in ((0, 1e-3), (1, 1e-3), (1, 1), (100, 100)):
            z, change = (torch.randn_like(field.start) * scale for scale in (size, distance))
            found.append(gains(field, norm, z, change))
    z = torch.zeros_like(field.start, requires_grad=True)
    change = torch.randn_like(z[:1]) + 0.1 * torch.randn_like(z)
    optimiser = torch.optim.Adam([z, *model.layers.parameters()], lr=0.05)
    for _ in range(10):
        (field,) = fields_of(model, inputs)
        rows = change.flatten(1)
        lengths = rows.norm(dim=1, keepdim=True) if norm == "max" else rows.norm()
        change = (1e-3 * rows / (lengths + 1e-300)).reshape(z.shape).requires_grad_()
        found.append(gains(field, norm, z, change))
        moved = found[-1] * sizes(change, field, norm)
        optimiser.zero_grad()
        (-(moved + 1e-12).log().sum()).backward()
        optimiser.step()
        # The steepest direction of each system at once: a step of power iteration.
        change = -change.grad + 1e-3 * change.detach()
    return float(torch.stack(found).detach().max())


@pytest.mark.parametrize("name", EQUILIBRIA)
def test_no_search_beats_the_bound(preset):
    inputs, worst = preset.inputs(F64, preset.samples(HOSTILE)), 0.0
    for trial, scales in enumerate([(3, 1.5), (100, 1.5), (100, 0)]):
        model = preset.build_shallow(F64, contraction=0.9, max_iter=1)
        torch.manual_seed(trial)
        rescale(model, *scales)
        worst = max(worst, search(model, inputs))
    # Above half the bound, so the search would expose a field twice too strong.
    assert 0.45 < worst <= model.layers[0].lipschitz_bound() * (1 + 1e-6) <= 0.9001


@pytest.mark.parametrize("name", DEFAULTS)
def test_the_same_search_exposes_an_unconstrained_field(preset):
    model = preset.build_shallow(F64, max_iter=1, init="paper")
    assert model.layers[0].lipschitz_bound() == float("inf")
    assert search(model, preset.inputs(F64, preset.samples(HOSTILE))) > 1


@pytest.mark.parametrize("name", EQUILIBRIA)
@torch.no_grad()
def test_the_error_bound_holds(preset):
    model = preset.build_shallow(F64, contraction=0.9, max_iter=1).eval()
    rescale(model, 10)
    (field,) = fields_of(model, preset.inputs(F64, preset.samples(HOSTILE)))
    exact = field.solve(SolverConfig(backward_mode="implicit", tol=1e-12)).z
    for steps in (1, 4, 12):
        result = field.solve(SolverConfig(max_iter=steps, alpha=0.5, tol=0))
        errors = sizes(result.z - exact, field, model.layers[0].contraction_norm)
        assert (errors <= result.error_bound + 1e-10).all()
        assert (result.error_bound <= 10.001 * result.system_residuals).all()


@pytest.mark.parametrize("name", DEFAULTS)
def test_implicit_training_never_fails_to_converge(preset):
    """A high rate and arbitrary targets push the weights as far as they will go."""
    quick = {"alpha": 1.0, "stop_mode": "relative", "tol": 1e-4, "backward_tol": 1e-4}
    model = preset.build_shallow(contraction=0.9, backward_mode="implicit", **quick)
    inputs, losses = preset.inputs(), []
    targets = 3 * torch.randn_like(model(**inputs))
    optimiser = torch.optim.Adam(model.parameters(), lr=0.03)
    for _ in range(200):
        loss = (model(**inputs) - targets).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    assert sum(losses[-10:]) < 0.5 * sum(losses[:10])

"""A system's result does not depend on its batch mates, and bad batches are refused."""

import pytest
import torch
from torch.testing import assert_close

from .presets import DEFAULTS, EQUILIBRIA, MODELS, ON_GRAPHS, WITH_REAL_INPUT, Shape, ring, star

SOLVES = {
    # Few steps, since solvers that have all converged would agree whatever they shared.
    "anderson": {"solver": "anderson", "max_iter": 4},
    "broyden": {"solver": "broyden", "max_iter": 4},
    "early stop": {"solver": "anderson", "backward_mode": "implicit", "tol": 1e-4},
    "contraction": {"contraction": 0.5, "max_iter": 4},
}
CASES = [(name, "default") for name in MODELS] + [(n, s) for n in EQUILIBRIA for s in SOLVES]
F64 = torch.float64


@pytest.mark.parametrize(("name", "solve"), CASES)
@torch.no_grad()
def test_alone_equals_batched(preset, solve):
    model, samples = preset.build(F64, **SOLVES.get(solve, {})).eval(), preset.samples()
    batched = preset.split(model(**preset.inputs(F64, samples)), samples)
    for sample, expected in zip(samples[1:], batched[1:], strict=True):
        assert_close(model(**preset.inputs(F64, [sample])), expected, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("name", WITH_REAL_INPUT)
@pytest.mark.parametrize("grad", [False, True], ids=["stopping", "fixed budget"])
def test_one_nan_spoils_only_its_own_system(preset, name, grad):
    samples = preset.samples()
    solves = [{}] if name == "san" else [{"max_iter": 4}, *SOLVES.values()]
    for options in solves:
        model = preset.build(**options, **({"on_unconverged": "ignore"} if options else {})).eval()
        spoilt = [dict(sample, x=sample["x"].clone()) for sample in samples]
        spoilt[1]["x"].view(-1)[0] = torch.nan
        with torch.set_grad_enabled(grad):
            clean, found = (
                preset.split(model(**preset.inputs(samples=each)), each)
                for each in (samples, spoilt)
            )
        assert found[1].isnan().any(), options
        assert_close([found[0], found[2]], [clean[0], clean[2]])


@pytest.mark.parametrize("name", [*ON_GRAPHS, "simplicial", "simplicial-signed"])
@pytest.mark.parametrize("solve", ["default", "early stop", "contraction"])
def test_empty_and_edgeless_graphs_keep_their_rows(preset, solve):
    model = preset.build(F64, **SOLVES.get(solve, {"max_iter": 4})).eval()
    empty = Shape(0, [])
    samples = preset.samples([empty, ring(5), empty, Shape(1, []), Shape(3, []), star(4), empty])
    output = model(**preset.inputs(F64, samples))
    parts = preset.split(output, samples)
    for index in (0, 3, 5):
        assert_close(model(**preset.inputs(F64, [samples[index]])), parts[index])
    output.sum().backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize("name", ["vector", "conv", "cortex", "feature-map"])
def test_no_images_give_no_rows(preset):
    assert preset.build().eval()(preset.inputs()["x"][:0]).shape == (0, 2)


@pytest.mark.parametrize("name", ON_GRAPHS)
def test_rows_may_come_in_any_order(preset):
    model, inputs = preset.build(F64, solver="anderson", max_iter=4).eval(), preset.inputs(F64)
    order = torch.randperm(len(inputs["x"])).to(preset.device)
    shuffled = inputs | {
        "x": inputs["x"][order],
        "batch": inputs["batch"][order],
        "edge_index": order.argsort()[inputs["edge_index"]],
        "num_graphs": None,
    }
    expected = model(**inputs)
    assert_close(model(**shuffled), expected if preset.pooled else expected[order])


@pytest.mark.parametrize("name", ON_GRAPHS)
def test_absent_structure_equals_empty_structure(preset):
    model = preset.build(max_iter=4).eval()
    inputs = preset.inputs(samples=preset.samples([Shape(4, [])]))
    assert_close(model(x=inputs["x"]), model(**inputs))


@pytest.mark.parametrize("name", ON_GRAPHS)
@pytest.mark.parametrize(
    ("target", "message"),
    [
        (6, r"Edge 2 \(0 -> 6\) joins graph 0 to graph 1"),
        (16, r"Edge 2 .*16"),
        (-1, r"Edge 2 .*-1"),
    ],
)
def test_a_bad_edge_is_named(preset, target, message):
    inputs = preset.inputs()
    inputs["edge_index"][1, 2] = target
    with pytest.raises((ValueError, IndexError), match=message):
        preset.build()(**inputs)


@pytest.mark.parametrize("name", DEFAULTS)
def test_results_report_each_system(preset):
    out = preset.build(max_iter=2)(**preset.inputs(), return_results=True)
    assert {tuple(result.system_status.shape) for result in out.solver_results} == {(3,)}

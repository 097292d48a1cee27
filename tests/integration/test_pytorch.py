"""Every preset under the things that PyTorch users do to models."""

import copy
import io
import pickle
import sys
from dataclasses import replace

import pytest
import torch
from torch import distributed
from torch.optim.swa_utils import AveragedModel
from torch.testing import assert_close

from .presets import DEFAULTS, EQUILIBRIA, Shape, flat, gradients, loss_of, relative_error

MODES = {
    "unrolled": {"max_iter": 4},
    "implicit": {"backward_mode": "implicit", "solver": "anderson"},
    "contraction": {"contraction": 0.5, "solver": "broyden", "max_iter": 4},
}
each_case = pytest.mark.parametrize(
    ("name", "mode"),
    [("san", None), *((name, "unrolled") for name in EQUILIBRIA)]
    + [(name, mode) for name in DEFAULTS for mode in ("implicit", "contraction")],
)


def build(preset, mode, dtype=torch.float32):
    return preset.build(dtype, **MODES.get(mode, {}))


def take_step(model, inputs):
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-3)
    optimiser.zero_grad()
    loss_of(model(**inputs)).backward()
    optimiser.step()


@each_case
def test_every_precision_computes_the_same(preset, mode):
    def run(dtype):
        return gradients(build(preset, mode, dtype).eval(), preset.inputs(dtype))

    (exact, exact_gradients), single, half = map(
        run, (torch.float64, torch.float32, torch.bfloat16)
    )
    with torch.autocast(torch.device(preset.device).type, torch.bfloat16):
        mixed = run(torch.float32)
    assert (exact.dtype, half[0].dtype) == (torch.float64, torch.bfloat16)
    for (output, found), limit in ((single, 1e-4), (half, 0.1), (mixed, 0.1)):
        assert relative_error(output, exact) < limit
        assert relative_error(flat(found), flat(exact_gradients)) < 5 * limit  # ReLUs may flip


@each_case
def test_half_precision_trains(preset, mode):
    narrow, mixed = build(preset, mode, torch.bfloat16), build(preset, mode)
    take_step(narrow, preset.inputs(torch.bfloat16))
    with torch.autocast(torch.device(preset.device).type, torch.bfloat16):
        loss = loss_of(mixed(**preset.inputs(torch.bfloat16)))
    loss.backward()
    assert all(w.grad.isfinite().all() for w in (*narrow.parameters(), *mixed.parameters()))


@each_case
def test_copies_after_a_training_step(preset, mode):
    model, inputs = build(preset, mode), preset.inputs()
    take_step(model, inputs)
    averaged = AveragedModel(model, use_buffers=True)
    averaged.update_parameters(model)
    averaged.update_parameters(model)
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model)), averaged]
    with torch.no_grad():
        expected = model.eval()(**inputs)
        for weight in model.parameters():
            weight.zero_()
        for other in copies:
            assert_close(other.eval()(**inputs), expected)


@each_case
def test_inference_mode_leaves_the_model_and_its_input_trainable(preset, mode):
    model, inputs = build(preset, mode).eval(), preset.inputs()
    with torch.inference_mode():
        inferred = model(**inputs)
    assert_close(gradients(model, inputs)[0], inferred, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("san", None), ("graph", "contraction"), *((name, "unrolled") for name in EQUILIBRIA)],
)
def test_nothing_is_made_on_the_default_device(preset, mode):
    elsewhere = replace(preset, device="meta")
    output, found = gradients(build(elsewhere, mode), elsewhere.inputs())
    assert {tensor.device.type for tensor in (output, *found.values())} == {"meta"}


@each_case
def test_the_default_device_may_be_another(preset, mode):
    """The meta device accepts stray CPU tensors in places, but the CPU accepts no meta tensor."""
    model, inputs = build(preset, mode).eval(), preset.inputs()
    with torch.device("meta"):
        found = gradients(model, inputs)
    assert_close(found, gradients(model, inputs))


@pytest.mark.parametrize("name", DEFAULTS)
def test_a_saved_model_restores_its_solver_settings(preset):
    saved, file = preset.build(max_iter=3, solver="anderson").eval(), io.BytesIO()
    take_step(saved, preset.inputs())
    torch.save(saved.state_dict(), file)
    file.seek(0)
    loaded = preset.build(backward_mode="implicit").eval()
    with pytest.warns(UserWarning, match="max_iter"):
        loaded.load_state_dict(torch.load(file, weights_only=True))
    assert [layer.config for layer in loaded.layers] == [layer.config for layer in saved.layers]
    assert_close(loaded(**preset.inputs()), saved(**preset.inputs()))


@pytest.fixture(scope="class")
def process_group(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        if sys.platform != "win32":
            patch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        store = distributed.FileStore(str(tmp_path_factory.mktemp("ddp") / "store"), 1)
        distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


@pytest.mark.usefixtures("process_group")
class TestDistributedDataParallel:
    @each_case
    def test_no_parameter_is_unused(self, preset, mode):
        """The wrapper raises on the step after one that left a parameter without a gradient."""
        model = build(preset, mode)
        wrapped = torch.nn.parallel.DistributedDataParallel(model)
        edgeless = preset.samples([Shape(2, []), Shape(1, [])])
        for samples in (None, edgeless, None):
            take_step(wrapped, preset.inputs(samples=samples))
            assert [name for name, w in model.named_parameters() if w.grad is None] == []

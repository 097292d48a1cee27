"""What every image classifier promises."""

import pytest
import torch

import silva_presets_vision as vision

BUILDERS = {
    "vector": lambda **options: vision.SILVAVisionVectorClassifier(64, 16, 3, **options),
    "conv": lambda **options: vision.SILVAConvVisionClassifier(1, 16, 3, image_size=8, **options),
    "cortex": lambda **options: vision.SILVAImageCortexClassifier(
        1, [16, 8], 3, image_size=8, self_interaction=True, **options
    ),
    "maps": lambda **options: vision.SILVAFeatureMapClassifier(1, 8, 3, image_size=8, **options),
}
WITH_STEM = ["conv", "cortex", "maps"]
MODES = [
    *(
        (name, {"graph_mode": graph, "attention_mode": attention})
        for name in ("vector", "conv", "cortex")
        for graph in ("GAT", "none")
        for attention in ("simple", "multi-head", "static", "none")
    ),
    ("maps", {}),
    ("maps", {"contraction": None}),
]


def images(count=4):
    return torch.rand(count, 1, 8, 8)


@pytest.mark.parametrize(("name", "mode"), MODES, ids=str)
def test_implicit_mode_converges_at_initialisation(name, mode):
    for seed, scale in enumerate([0.0, 1.0, 10.0]):
        torch.manual_seed(seed)
        model = BUILDERS[name](backward_mode="implicit", **mode).train(seed % 2 == 1)
        found = model(scale * images(), return_results=True)
        found.output.square().sum().backward()
        for result in found.solver_results:
            assert result.converged
            assert result.backward.converged
            assert result.iterations < 400


@pytest.mark.parametrize(("name", "mode"), MODES, ids=str)
def test_implicit_gradients_match_finite_differences(name, mode):
    exact = {"backward_mode": "implicit", "solver": "anderson", "tol": 1e-13, "backward_tol": 1e-11}
    model, x = BUILDERS[name](**exact, **mode).double().eval(), images(2).double()
    weights = dict(model.named_parameters())
    directions = {key: torch.randn_like(weight) for key, weight in weights.items()}

    def loss(step):
        moved = {key: weight + step * directions[key] for key, weight in weights.items()}
        return torch.func.functional_call(model, moved, (x,)).sin().sum()

    step = torch.zeros((), dtype=torch.float64, requires_grad=True)
    (slope,) = torch.autograd.grad(loss(step), step)
    with torch.no_grad():
        torch.testing.assert_close(slope, (loss(1e-8) - loss(-1e-8)) / 2e-8, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@pytest.mark.parametrize("name", BUILDERS)
def test_one_bad_pixel_spoils_only_its_sample(name, bad):
    model, x = BUILDERS[name]().eval(), images()
    clean = model(x)
    x[2, 0, 3, 3] = bad
    found = model(x)
    assert not found[2].isfinite().any()
    torch.testing.assert_close(found[[0, 1, 3]], clean[[0, 1, 3]])


@pytest.mark.parametrize("name", WITH_STEM)
def test_a_training_stem_refuses_a_bad_sample_before_it_learns_from_it(name):
    model, x = BUILDERS[name](), images()
    x[2, 0, 3, 3] = torch.nan
    with pytest.raises(ValueError, match="Sample 2 holds NaN"):
        model(x)
    assert all(buffer.isfinite().all() for buffer in model.buffers())


@pytest.mark.parametrize("name", BUILDERS)
def test_a_sample_does_not_depend_on_its_batch(name):
    model, x = BUILDERS[name](solver="anderson", max_iter=6).double().eval(), images().double()
    torch.testing.assert_close(model(x)[1:2], model(x[1:2]))
    assert model(x[:0]).shape == (0, 3)


@pytest.mark.parametrize("name", WITH_STEM)
def test_bad_images(name):
    model = BUILDERS[name]()
    with pytest.raises(ValueError, match=r"\(4, 8, 8, 1\).*channels first"):
        model(images().permute(0, 2, 3, 1))
    with pytest.raises(TypeError, match=r"use x.to\(torch.float32\) / 255"):
        model(images().byte())


def test_the_stem_needs_its_own_size():
    with pytest.raises(ValueError, match=r"image_size=30.*such as 32"):
        vision.SILVAConvStem(3, 8, image_size=30)
    with pytest.raises(ValueError, match=r"\(samples, 1, 12, 12\).*image_size"):
        vision.SILVAConvStem(1, 8, image_size=12)(images())


@pytest.mark.parametrize("name", ["conv", "cortex"])
def test_dropout_acts_in_the_stem_only(name):
    model = BUILDERS[name](dropout=0.5)
    stem, rest = model.children()
    features = stem(x := images())
    assert not torch.equal(features, stem(x))
    assert torch.equal(rest(features), rest(features))

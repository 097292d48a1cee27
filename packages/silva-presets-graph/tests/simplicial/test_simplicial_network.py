import pytest
import torch
from torch import nn
from torch.testing import assert_close

from silva_operators import GraphLocal, SANLayer, SimplicialComplex
from silva_presets_graph import SILVASimplicialLayer, SILVASimplicialNetwork
from silva_solvers import SolverConfig

WEIGHTINGS = pytest.mark.parametrize("weighting", ["mask", "values", "signed"])
SOLVERS = pytest.mark.parametrize("solver", ["picard", "anderson", "broyden"])


def network(**options):
    return SILVASimplicialNetwork(3, 4, 2, **options).double()


def signal(complex, *leading, rank=1, width=3):
    return torch.randn(*leading, complex.num_simplices(rank), width, dtype=torch.float64)


def gradients(model, x, complex):
    out = model(x, complex)
    return torch.cat(
        [g.flatten() for g in torch.autograd.grad(out.sin().sum(), model.parameters())]
    )


@WEIGHTINGS
@pytest.mark.parametrize("harmonic", ["approximate", "exact"])
def test_the_field_is_a_san_layer_of_the_signal(ring, weighting, harmonic):
    layer = SILVASimplicialLayer(
        3, 4, weighting=weighting, harmonic=harmonic, init="paper"
    ).double()
    san = SANLayer(4, 4, weighting=weighting).double()
    for conv, term in zip((san.conv_up, san.conv_down), layer.local, strict=True):
        conv.load_state_dict(term.state_dict())
    san.conv_harmonic.weight.data = layer.global_term.proj.weight.T
    x, z = signal(ring, 2), signal(ring, 2, width=4)
    projector = ring.projector(1, exact=harmonic == "exact")
    total = layer.input_injection(x) + san(z.tanh(), *ring.neighbourhoods(1), projector)
    assert_close(layer.f(z, x, ring), total.tanh())
    assert_close(sum(layer.branches(z, x, ring).values()), total)
    start = z
    for _ in range(10):
        z = (z + layer.f(z, x, ring)) / 2
    assert_close(layer(x, ring, z0=start), z)


@SOLVERS
@pytest.mark.parametrize("mode", ["unrolled", "implicit"])
def test_gradients_match_finite_differences(ring, solver, mode):
    options = {"max_iter": 4} if mode == "unrolled" else {"tol": 1e-13, "backward_tol": 1e-12}
    model = network(solver=solver, backward_mode=mode, alphas=(0.9,), **options)
    names, weights = zip(*model.named_parameters(), strict=True)

    def function(x, *weights):
        return torch.func.functional_call(model, dict(zip(names, weights, strict=True)), (x, ring))

    assert torch.autograd.gradcheck(
        function, (signal(ring, 2).requires_grad_(), *weights), fast_mode=True
    )


@SOLVERS
@pytest.mark.parametrize("mode", ["phantom", "neumann", "jfb", "shine"])
def test_approximate_gradients_point_the_right_way(ring, solver, mode):
    exact, x = network(backward_mode="implicit", alphas=(1.0,)), signal(ring, 2)
    if mode == "shine" and solver != "broyden":
        with pytest.raises(ValueError, match=r"(?i)broyden"):
            network(solver=solver, backward_mode=mode)
        return
    model = network(solver=solver, backward_mode=mode, alphas=(1.0,))
    model.load_state_dict({**model.state_dict(), **dict(exact.named_parameters())})
    assert torch.cosine_similarity(gradients(model, x, ring), gradients(exact, x, ring), 0) > 0.95


@WEIGHTINGS
@pytest.mark.parametrize("rank", range(3))
def test_converges_from_the_start(book, weighting, rank):
    model = SILVASimplicialNetwork(3, 16, 2, rank=rank, weighting=weighting, backward_mode="jfb")
    out = model(signal(book, rank=rank).float(), book, return_results=True)
    assert all(result.converged for result in out.solver_results)


@SOLVERS
@pytest.mark.parametrize("options", [{"harmonic": "exact"}, {"contraction": 0.8}])
def test_each_sample_on_each_complex_is_on_its_own(ring, book, solver, options):
    model = network(task="complex", solver=solver, max_iter=5, init="paper", **options)
    parts = [ring, SimplicialComplex.from_simplices([[0]]), book, ring]
    signals = [signal(part, 2) for part in parts]
    signals[3][1, 0, 0] = torch.nan
    out = model(torch.cat(signals, 1), SimplicialComplex.union(parts), return_results=True)
    assert out.output.shape == (2, 4, 2)
    assert out.state.shape == out.solver_results[0].z.shape == (2, 81, 4)
    assert out.output.isnan().any(2).flatten().tolist() == [False] * 7 + [True]
    assert out.solver_results[0].system_residuals.isfinite().tolist() == [True] * 7 + [False]
    for index, part in enumerate(parts[:3]):
        assert_close(model(signals[index], part), out.output[:, index])
        assert_close(model(signals[index][1], part), out.output[1:, index])


@pytest.mark.parametrize(
    "options",
    [
        {"head_hidden_dims": (5,)},
        {"rank": 2, "contraction": 0.9},
        {"task": "complex", "pooling": "max", "harmonic": "exact"},
        {"task": "complex", "head_hidden_dims": (5,), "solver": "anderson"},
    ],
)
def test_a_signed_network_follows_orientation(ring, options):
    model = network(weighting="signed", init="paper", **options)
    x = signal(ring, 2, rank=model.rank)
    flips = torch.rand(x.shape[1]) < 0.5
    signs = 1 - 2 * flips[:, None].double()
    expected = model(x, ring) * (signs if model.task == "simplex" else 1)
    assert_close(model(signs * x, ring.reoriented(model.rank, flips)), expected)


@WEIGHTINGS
def test_permutation_equivariance(ring, weighting):
    model, x, order = network(weighting=weighting, init="paper"), signal(ring), torch.randperm(16)
    other = SimplicialComplex.from_simplices([ring.simplices(1)[order], ring.simplices(2).flip(0)])
    assert_close(model(x[order], other), model(x, ring)[order])


@WEIGHTINGS
@pytest.mark.parametrize("scale", [1, 100])
def test_contraction_holds_for_any_weights(book, weighting, scale):
    config = SolverConfig(backward_mode="jfb", tol=1e-12)
    layer = SILVASimplicialLayer(3, 2, weighting=weighting, contraction=0.7, config=config).double()
    for weight in [*layer.local.parameters(), *layer.global_term.parameters()]:
        nn.init.normal_(weight, std=scale)
    x, z = 0.1 * signal(book), 0.01 * signal(book, width=2)
    jacobian = torch.func.jacrev(lambda z: layer.f(z, x, book))(z).view(98, 98)
    assert 0 < torch.linalg.matrix_norm(jacobian, 2) <= layer.lipschitz_bound() == 0.7
    solution = layer(x, book)
    assert_close(layer(x, book, z0=1000 * z), solution)
    layer.config = SolverConfig(max_iter=2)
    early = layer(x, book, return_result=True)
    assert (early.z - solution).norm() <= early.error_bound


@pytest.mark.parametrize("contraction", [None, 0.9])
def test_a_large_signal_stores_only_its_states(ring, monkeypatch, contraction):
    def run():
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: sizes.append(t.numel()) or t, lambda t: t
        ):
            return gradients(model, x, ring), sum(sizes)

    model, x = network(contraction=contraction), signal(ring, 8)
    expected, stored = run()
    monkeypatch.setattr("silva_operators.simplicial.filters.RECOMPUTE_FROM", 0)
    found, recomputed = run()
    assert_close(found, expected)
    assert recomputed < stored / 4


def test_hooks_and_overrides_take_effect(ring):
    model, x = network(alphas=(0.5,)), signal(ring, 2)
    layer, expected, seen = model.layers[0], model(x, ring), []
    handles = [
        part.register_forward_hook(lambda _, __, out: seen.append(out.shape))
        for part in (layer.local[1], layer.global_term, layer)
    ]
    assert_close(model(x, ring), expected)
    assert seen == [(32, 4)] * 20 + [(2, 16, 4)]
    for handle in handles:
        handle.remove()
    layer.f = lambda z, x, complex: SILVASimplicialLayer.f(layer, z, -x, complex)
    assert_close(model(-x, ring), expected)


def test_a_graph_operator_sees_the_simplices_that_touch(ring):
    layer = SILVASimplicialLayer(3, 4).double()
    layer.local = GraphLocal(4).double()
    x, z = signal(ring, 2), signal(ring, 2, width=4)
    expected = layer.local(z[1].tanh(), ring.laplacian_down(1).indices())
    assert_close(layer.branches(z, x, ring)["local"][1], expected)


def test_trains_after_inference_mode_filled_the_cache(ring):
    model, x = network(harmonic="exact", weighting="values"), signal(ring, 2)
    with torch.inference_mode():
        expected = model(x, ring)
    assert gradients(model, x, ring).isfinite().all()
    assert_close(model(x, ring), expected)


@pytest.mark.skipif(torch.__version__ < "2.14", reason="compiling needs torch 2.14")
def test_compiles_whole_on_a_complex_that_has_computed_nothing_yet(ring):
    model = network(rank=0, n_filters=1, harmonic="exact", alphas=(0.5,), max_iter=2)
    x = signal(ring, rank=0)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_close(gradients(compiled, x, ring), gradients(model, x, ring))


def test_bad_input_is_named(ring):
    with pytest.raises(ValueError, match=r"16 simplices of rank 1 \(by rank, \(8, 16, 8\)\)"):
        network()(signal(ring, rank=0), ring)
    with pytest.raises(TypeError, match="must be a SimplicialComplex"):
        network()(signal(ring), ring.laplacian(1))
    with pytest.raises(ValueError, match=r"z0 has shape \(16, 4\)"):
        network().layers[0](signal(ring, 2), ring, z0=signal(ring, width=4))
    with pytest.raises(ValueError, match="rank=-1"):
        network(rank=-1)
    with pytest.raises(ValueError, match="task='graph'"):
        network(task="graph")
    with pytest.warns(UserWarning, match="no effect on task='simplex'"):
        network(pooling="sum")
    with pytest.warns(UserWarning, match="no effect with harmonic='exact'"):
        network(harmonic="exact", order_harmonic=2)

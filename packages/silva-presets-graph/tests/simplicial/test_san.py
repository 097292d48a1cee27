import pytest
import torch
from torch.testing import assert_close

from silva_operators import SimplicialComplex
from silva_presets_graph import SAN


def laplacians(complex):
    return complex.laplacian_up(1), complex.laplacian_down(1)


def signal(complex, *leading):
    return torch.randn(*leading, complex.num_simplices(1), 3, dtype=torch.float64)


def test_layers_share_the_projection_with_the_activation_between(ring):
    model = SAN(3, 5, 2, 2, 4, 0.1, 3, activation=torch.relu).double()
    x, (up, down) = signal(ring), laplacians(ring)
    projection = (torch.eye(16) - 0.1 * (up + down).to_dense().double()).matrix_power(4)
    expected = model(x, up, down)
    for index, layer in enumerate(model.layers):
        layer.activation = None
        x = layer(x.relu() if index else x, up, down, projection)
    assert_close(x, expected)


def test_a_large_eigenvalue_is_stable_or_refused(book):
    x = signal(book)
    for order in (5, 200):
        assert SAN(3, 4, order_harmonic=order).double()(x, *laplacians(book)).abs().max() < 50
    with pytest.raises(ValueError, match=r"epsilon=0.1 is unstable.* eigenvalue is 26,"):
        SAN(3, 4, epsilon_harmonic=0.1).double()(x, *laplacians(book))


def test_each_complex_and_sample_is_on_its_own(ring, book):
    model, parts = SAN(3, 4, activation=torch.tanh).double(), [ring, book]
    signals = [signal(part, 2) for part in parts]
    together = model(torch.cat(signals, 1), *laplacians(SimplicialComplex.union(parts)))
    for sample in range(2):
        alone = [model(x[sample], *laplacians(c)) for x, c in zip(signals, parts, strict=True)]
        assert_close(together[sample], torch.cat(alone))


def test_every_form_of_the_matrices_gives_the_same(ring):
    model, x = SAN(3, 4, weighting="values").double(), signal(ring)
    expected = model(x, *laplacians(ring))
    assert_close(model(x, *(matrix.to_dense() for matrix in laplacians(ring))), expected)
    assert_close(model(x, *ring.neighbourhoods(1)), expected)
    assert_close(model(x, *ring.neighbourhoods(1), projector=ring.projector(1)), expected)


def test_a_graph_without_triangles(ring):
    graph, model = SimplicialComplex.from_simplices(ring.simplices(1)), SAN(3, 4).double()
    x, down = signal(ring), ring.laplacian_down(1)
    assert_close(model(x, *laplacians(graph)), model(x, torch.zeros(16, 16), down))


def test_a_signed_network_follows_order_and_orientation(ring):
    model = SAN(3, 4, weighting="signed", activation=torch.tanh).double()
    x, flips, order = signal(ring), torch.rand(16) < 0.5, torch.randperm(16)
    signs = 1 - 2 * flips[:, None].double()
    moved = [m.to_dense()[order][:, order] for m in laplacians(ring.reoriented(1, flips))]
    assert_close(model((signs * x)[order], *moved), (signs * model(x, *laplacians(ring)))[order])


def test_learned_laplacians_get_their_gradient(ring):
    model, x = SAN(3, 2, epsilon_harmonic=0.05, weighting="values").double(), signal(ring)
    scales = torch.rand(2, 16, 16, dtype=torch.float64).add(0.5).requires_grad_()
    matrices = torch.stack([matrix.to_dense() for matrix in laplacians(ring)])
    assert torch.autograd.gradcheck(lambda s: model(x, *(s * matrices)), scales, fast_mode=True)


def test_no_argument_is_ignored(ring):
    with pytest.warns(UserWarning, match="no effect with n_layers=1"):
        SAN(3, 4, n_layers=1, activation=torch.tanh)
    with pytest.raises(ValueError, match="would ignore order_harmonic=3"):
        SAN(3, 4, order_harmonic=3)(signal(ring), *laplacians(ring), projector=ring.projector(1))
    broken = torch.eye(16)
    broken[2, 5] = torch.nan
    with pytest.raises(ValueError, match=r"not finite at \(2, 5\)"):
        SAN(3, 4).double()(signal(ring), broken, broken)

import pytest
import torch

from silva_presets_graph.train.graph.baseline import PlainGAT


@pytest.mark.parametrize("normalize_input", [False, True])
def test_sparse_features_give_what_dense_ones_do(normalize_input):
    x = torch.randn(9, 20) * (torch.rand(9, 20) < 0.3)
    x[4] = 0
    edge_index = torch.randint(9, (2, 30))
    model = PlainGAT(20, 16, 3, normalize_input=normalize_input).eval()

    def output_and_gradients(features):
        out = model(features, edge_index, None, num_graphs=1)
        return out, *torch.autograd.grad(out.square().sum(), list(model.parameters()))

    torch.testing.assert_close(output_and_gradients(x.to_sparse()), output_and_gradients(x))

import pytest
import torch

from silva_operators.kernels import top_k as module
from silva_operators.kernels.top_k import top_k


@pytest.mark.parametrize(("rows", "width", "k"), [(0, 3, 1), (1, 1, 1), (13, 5, 13), (301, 19, 7)])
@pytest.mark.parametrize("graphs", [None, 6])
@pytest.mark.parametrize("others", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_finds_the_best_scores(each_backend, monkeypatch, rows, width, k, graphs, others, dtype):
    monkeypatch.setattr(module, "_TILE_SCORES", 10_000)
    queries, keys = torch.randint(-99, 99, (2, width, rows)).to(dtype).mT
    offset = torch.randint(999, (rows,)).to(dtype)
    batch = graphs and torch.randint(graphs, (rows,))
    scores = queries @ keys.T + offset
    if graphs:
        scores[batch[:, None] != batch] = -torch.inf
    if others:
        scores.fill_diagonal_(-torch.inf)
    found = top_k(queries, keys, offset, batch, k, others).long()
    picked = torch.where(found < 0, -torch.inf, scores.gather(1, found.clamp(min=0)))
    assert torch.equal(picked, scores.sort(dim=1, descending=True).values[:, :k].view_as(picked))
    assert all(len(set(row) - {-1}) == len(row) - row.count(-1) for row in found.tolist())


def test_nan_is_chosen_within_its_graph_and_unseen_outside(each_backend):
    y, batch = torch.randn(40, 3), torch.arange(40) % 2
    clean = top_k(y, y, None, batch, 4, False)
    y[6] = torch.nan
    found = top_k(y, y, None, batch, 4, False)
    assert torch.equal(found[1::2], clean[1::2])
    assert (found[::2] % 2 == 0).all()
    assert (found[8::2, 0] == 6).all()

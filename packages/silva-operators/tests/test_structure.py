import pytest
import torch

from silva_operators import Structure

X = torch.zeros(4, 2)
EDGES = torch.tensor([[0, 1, 2], [1, 0, 3]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"edge_index": EDGES + 1}, r"Edge 2 \(3 -> 4\) is out of range"),
        ({"edge_index": EDGES - 1}, r"Edge 0 \(-1 -> 0\) is out of range"),
        (
            {"edge_index": EDGES, "batch": torch.tensor([0, 0, 0, 1])},
            "Edge 2 .* graph 0 to graph 1",
        ),
        ({"edge_index": EDGES.T}, r"shape \(3, 2\).*transpose"),
        ({"edge_index": EDGES.float()}, "integers, not torch.float32"),
        ({"edge_index": EDGES.to("meta")}, "on meta but x is on cpu"),
        ({"edge_index": EDGES, "edge_attr": torch.ones(2, 5)}, "there are 3 edges"),
        ({"batch": torch.tensor([0, 0, 1])}, "x has 4 rows"),
        ({"batch": torch.tensor([0, -1, 1, 1])}, "Row 1 has graph id -1"),
        ({"batch": torch.tensor([0, 0, 1, 2]), "num_graphs": 2}, "Row 3 has graph id 2"),
        ({"num_graphs": 2}, "needs `batch`"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Structure(X, **arguments)


def test_later_edits_to_the_inputs_cannot_reach_a_kernel():
    edges, batch = EDGES.clone(), torch.tensor([0, 0, 1, 1])
    structure = Structure(X, edges, batch=batch)
    edges += 100
    batch += 100
    assert structure.adjacency().source.max() == 2
    assert structure.batch.max() == 1


def test_reductions_keep_empty_graphs_in_place(each_backend):
    y = torch.tensor([[-1.0], [-2.0], [-4.0], [0.0]], requires_grad=True)
    structure = Structure(y, batch=torch.tensor([2, 0, 2, 3], dtype=torch.int32), num_graphs=5)
    assert structure.reducer(y, mean=True)(y)[:, 0].tolist() == [-2, 0, -2.5, 0, 0]
    assert structure.reducer(y, mean=False)(y)[:, 0].tolist() == [-2, 0, -5, 0, 0]
    largest = structure.largest_per_graph(y)
    assert largest[:, 0].tolist() == [-2, 0, -1, 0, 0]
    assert torch.autograd.grad(largest.sum(), y)[0][:, 0].tolist() == [1, 1, 0, 1]

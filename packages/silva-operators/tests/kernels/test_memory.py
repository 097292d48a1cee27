import torch

from silva_operators.kernels.memory import empty, reusing_buffers


def test_a_buffer_comes_back_only_when_nothing_refers_to_it():
    like = torch.ones(1)
    with reusing_buffers():
        first = empty(like, 5, 3).fill_(7)
        address, row = first.data_ptr(), first[2].detach()
        del first
        others = [empty(like, 5, 3).zero_() for _ in range(3)]
        assert row.tolist() == [7, 7, 7]
        assert len({address, *(other.data_ptr() for other in others)}) == 4
        del row
        assert empty(like.double(), 5, 3).dtype == torch.float64
        assert empty(like, 5, 3).data_ptr() == address

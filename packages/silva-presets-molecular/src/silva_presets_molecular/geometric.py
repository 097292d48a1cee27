"""PyTorch Geometric's containers, without the warning that importing them prints."""

import warnings

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")
    from torch_geometric.data import Batch, Data

__all__ = ["Batch", "Data"]

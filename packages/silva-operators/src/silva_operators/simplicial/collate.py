"""Batches of different complexes, through an ordinary ``DataLoader``."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import default_collate

from silva_operators.simplicial.complex import SimplicialComplex


def collate_complexes(samples: Sequence[Any]) -> Any:
    """A ``collate_fn`` for samples such as ``(x, complex, y)``, as tuples or dicts.

    Complexes become their :meth:`SimplicialComplex.union`. As in PyTorch Geometric, tensors and
    arrays are concatenated along their first dimension, and single numbers are stacked; so give a
    complex's vector of targets the shape (1, targets).
    """
    first = samples[0]
    if isinstance(first, SimplicialComplex):
        return SimplicialComplex.union(samples)
    if isinstance(first, Mapping):
        return {key: collate_complexes([sample[key] for sample in samples]) for key in first}
    if isinstance(first, tuple | list):
        fields = [collate_complexes(field) for field in zip(*samples, strict=True)]
        return type(first)(*fields) if hasattr(first, "_fields") else tuple(fields)
    if getattr(first, "ndim", 0):
        return torch.cat([s if isinstance(s, Tensor) else torch.tensor(s) for s in samples])
    return default_collate(list(samples))

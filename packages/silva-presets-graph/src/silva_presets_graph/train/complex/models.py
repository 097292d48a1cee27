"""The models on offer, and their default settings."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from silva_operators import SimplicialComplex, Weighting, build_mlp_head
from silva_presets_graph.simplicial.network import SILVASimplicialNetwork
from silva_presets_graph.simplicial.san import SAN
from silva_train import Architecture, Recipe, TrainingConfig

_STEPS = 300


class PooledSAN(nn.Module):
    """A :class:`SAN` with tanh after each layer, mean pooling and a head.

    Args:
        in_dim: The input's width.
        out_dim: The output's width.
        rank: The signal's rank.
        hidden_dim: Each layer's width.
        n_layers: The number of layers.
        n_filters: The order of each attention filter.
        weighting: ``"mask"``, ``"values"`` or ``"signed"``, which pools absolute values.
        head_hidden_dims: Widths of the head's hidden blocks.
        dropout: The head's dropout.
    """

    def __init__(
        self,
        in_dim: int,
        out_dim: int,
        rank: int,
        hidden_dim: int = 16,
        n_layers: int = 2,
        n_filters: int = 2,
        weighting: Weighting = "signed",
        head_hidden_dims: Sequence[int] = (),
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.rank, self.weighting = rank, weighting
        self.san = SAN(
            in_dim,
            hidden_dim,
            n_filters=n_filters,
            n_layers=n_layers,
            weighting=weighting,
            activation=torch.tanh if n_layers > 1 else None,
        )
        self.head = _standardised(
            hidden_dim, build_mlp_head(hidden_dim, out_dim, head_hidden_dims, dropout)
        )

    def forward(self, x: Tensor, complex: SimplicialComplex) -> Tensor:
        """Map (samples, cells, in_dim) to (samples, out_dim)."""
        projector = complex.projector(self.rank)
        y = self.san(x, *complex.neighbourhoods(self.rank), projector=projector).tanh()
        out: Tensor = self.head((y.abs() if self.weighting == "signed" else y).mean(-2))
        return out


def pooled_silva(**options: Any) -> nn.Module:
    """A :class:`SILVASimplicialNetwork` with an output for each signal."""
    model = SILVASimplicialNetwork(task="complex", **options)
    model.head = _standardised(model.hidden_dims[-1], model.head)
    return model


def _standardised(width: int, head: nn.Module) -> nn.Sequential:
    # Pooled features differ little from signal to signal, and are slow to learn from as they are.
    return nn.Sequential(nn.BatchNorm1d(width), head)


_SIZES = ("in_dim", "out_dim", "rank")
MODELS = {
    "silva": Architecture(pooled_silva, SILVASimplicialNetwork, supplies=(*_SIZES, "task")),
    "san": Architecture(PooledSAN, supplies=_SIZES),
}
_OWN_OPTIONS = {"silva": {"alphas": [1.0], "max_iter": 6, "contraction": 0.9}, "san": {}}


def choose_recipe(model: str, sizes: dict[str, int], oriented: bool, samples: int) -> Recipe:
    """A small model, trained for about the same number of steps whatever the data's size."""
    shared = {"hidden_dim": 16, "head_hidden_dims": [16]}
    weighting = {"weighting": "signed" if oriented else "mask"}
    batch_size = 16
    epochs = min(max(_STEPS * batch_size // samples, 5), 50)
    return Recipe(
        model=model,
        sizes=sizes,
        options={**shared, **weighting, **_OWN_OPTIONS[model]},
        training=TrainingConfig(
            epochs=epochs, batch_size=batch_size, lr=0.02, schedule="cosine", warmup_epochs=0.5
        ),
    )

"""The paper's molecular network."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Unpack, get_args

import torch
from torch import Tensor, nn

from silva_operators import Init, Pooling, SILVAStack, Structure, build_mlp_head
from silva_operators.toolkit import (
    StackOutput,
    check_choice,
    check_positive,
    plan_layers,
    pool,
    warn_unused,
)
from silva_presets_molecular.encoders import (
    ColumnEmbedding,
    FeatureProjection,
    Kind,
    encode_bonds,
    project,
)
from silva_presets_molecular.model import MolecularModel
from silva_presets_molecular.preset_layer import UNROLLED_BUDGET, DropoutMode, SILVAMolecularLayer
from silva_solvers import SolverConfig, SolverOptions

_DEFAULT_TYPES = {"atom": 21, "bond": 4}


class SILVAMolecularRegressor(MolecularModel):
    """A stack of :class:`SILVAMolecularLayer`, pooled and read out by Linear, ReLU, Linear.

    Between layers come a tanh and a Linear. Integer features are ids, embedded with a table per
    column. Floating-point features without ``*_feature_dim`` must have the first layer's width.

    Args:
        hidden_dim: One width, or one per layer.
        num_atom_types: The size of the atoms' tables: one for all columns, or one per column. With
            a single size, the first batch decides the number of columns.
        num_bond_types: The same for bonds.
        atom_feature_dim: Treat ``x`` as this many continuous features, whatever its dtype.
        bond_feature_dim: The same for ``edge_attr``.
        num_heads: As in the layer.
        alphas: One damping value per layer; unset, (0.5, 0.2).
        dropout: As in the layer.
        dropout_mode: As in the layer.
        spectral_norm: As in the layer.
        out_dim: The outputs per molecule.
        edge_messages: As in the layer.
        pooling: ``"mean"``, ``"sum"`` or ``"max"`` over a molecule's atoms.
        solver_configs: One :class:`SolverConfig`, or one per layer.
        contraction: Makes every field provably contractive; see :class:`SILVALayer`.
        init: ``"stable"`` or ``"paper"``.
        **solver_options: Any :class:`SolverConfig` field, such as ``solver``, ``backward_mode`` or
            ``max_iter``, which is 20 in unrolled mode.
    """

    def __init__(
        self,
        hidden_dim: int | Sequence[int] = 128,
        *,
        num_atom_types: int | Sequence[int] = 21,
        num_bond_types: int | Sequence[int] = 4,
        atom_feature_dim: int | None = None,
        bond_feature_dim: int | None = None,
        num_heads: int = 4,
        alphas: Sequence[float] | None = None,
        dropout: float = 0.1,
        dropout_mode: DropoutMode | None = None,
        spectral_norm: bool = True,
        out_dim: int = 1,
        edge_messages: bool = True,
        pooling: Pooling = "mean",
        solver_configs: SolverConfig | Sequence[SolverConfig] | None = None,
        contraction: float | None = None,
        init: Init = "stable",
        **solver_options: Unpack[SolverOptions],
    ) -> None:
        super().__init__()
        check_positive(out_dim=out_dim)
        check_choice("pooling", pooling, get_args(Pooling))
        self.out_dim, self.pooling = out_dim, pooling
        plan = plan_layers(
            hidden_dim,
            alphas,
            solver_configs,
            solver_options,
            default_alphas=(0.5, 0.2),
            unrolled_budget=UNROLLED_BUDGET,
        )
        widths = [width for width, _ in plan]
        first, last = widths[0], widths[-1]
        self.atom_encoder = _encoder("atom", num_atom_types, atom_feature_dim, first)
        self.bond_encoder = _encoder("bond", num_bond_types, bond_feature_dim, first)
        self.layers = SILVAStack(
            SILVAMolecularLayer(
                width,
                num_heads=num_heads,
                dropout=dropout,
                dropout_mode=dropout_mode,
                spectral_norm=spectral_norm,
                config=config,
                edge_messages=edge_messages,
                contraction=contraction,
                init=init,
            )
            for width, config in plan
        )
        self.connectors = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.edge_projectors = nn.ModuleList(
            nn.Identity() if width == first else nn.Linear(first, width) for width in widths
        )
        self.regressor = build_mlp_head(last, out_dim, [last])
        if init == "stable" and contraction is None:
            self._strengthen_stimuli()

    def _predict(
        self, x: Tensor, structure: Structure, return_results: bool
    ) -> tuple[Tensor, StackOutput]:
        bonds = encode_bonds(self.bond_encoder, structure.edge_features)
        solved = self.layers(
            self.atom_encoder(x),
            [structure.with_edge_attr(*project(bonds, each)) for each in self.edge_projectors],
            lambda index, z: self.connectors[index](torch.tanh(z)),
            return_results,
        )
        output = self.regressor(pool(solved.states[-1], structure, self.pooling))
        return output, solved

    @torch.no_grad()
    def _strengthen_stimuli(self) -> None:
        """Give every layer an input as large as an embedding.

        LayerNorm divides the Jacobian by the stimulus's spread, and a normalised :math:`W_g`
        cannot be shrunk to make up for a small one.
        """
        for before, connector in zip(self.layers, self.connectors, strict=False):
            connector.get_parameter("weight").div_(before.get_parameter("norm.weight"))
        if isinstance(self.atom_encoder, FeatureProjection):
            nn.init.normal_(self.atom_encoder.bias, std=0.5)


def _encoder(kind: Kind, types: int | Sequence[int], features: int | None, width: int) -> nn.Module:
    if features is None:
        return ColumnEmbedding(kind, types, width)
    if types != _DEFAULT_TYPES[kind]:
        warn_unused(f"num_{kind}_types", types, f"with {kind}_feature_dim={features}")
    return FeatureProjection(kind, features, width)

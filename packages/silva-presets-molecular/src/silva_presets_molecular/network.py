"""A molecular network that needs no tuning: residual blocks around contractive equilibria."""

from typing import Unpack

import torch
from torch import Tensor, nn

from silva_operators import SILVALayer, SILVAStack, Structure
from silva_operators.toolkit import StackOutput, check_positive, check_probability, pool
from silva_presets_molecular.bond_local import GatedBondLocal
from silva_presets_molecular.encoders import FeatureProjection
from silva_presets_molecular.model import MolecularModel
from silva_solvers import SolverConfig, SolverOptions

_TYPICAL_ATOMS = 16
# A contraction's adjoint converges by plain iteration, whose steps are cheaper than GMRES's.
_SOLVER = SolverConfig(
    backward_mode="implicit",
    stop_mode="relative",
    tol=5e-4,
    backward_solver="picard",
    backward_tol=5e-4,
)


class SILVAMolecularNetwork(MolecularModel):
    r"""Residual blocks, each around an equilibrium that exists and is unique for any weights.

    An atom starts as a projection :math:`h` of its features, and each block adds an MLP of

    .. math:: z = \mathrm{ReLU}\big(W\,\mathrm{LayerNorm}(h) + b + L(z)\big)

    to it, where :math:`L` is a :class:`GatedBondLocal`. The head reads the sum, the mean and the
    maximum of the atoms, so it can follow properties that grow with a molecule's size, those that
    do not, and those of one group.

    Args:
        atom_feature_dim: The columns of ``x``, such as :attr:`MoleculeFeaturizer.atom_dim`.
        bond_feature_dim: The columns of ``edge_attr``.
        out_dim: The outputs per molecule.
        hidden_dim: The state's width, a multiple of 4.
        num_layers: The number of blocks.
        contraction: The bound on each field's gain, in (0, 1).
        mean_field: Add the global term :math:`W_g \bar z`, which shares that gain.
        dropout: The share of the MLPs' hidden units dropped in training.
        alpha: The solver's damping.
        **solver_options: Any :class:`SolverConfig` field. The defaults are implicit gradients, and
            Picard iteration to a relative residual of 5e-4 in both directions.
    """

    def __init__(
        self,
        atom_feature_dim: int,
        bond_feature_dim: int,
        out_dim: int = 1,
        *,
        hidden_dim: int = 128,
        num_layers: int = 2,
        contraction: float = 0.9,
        mean_field: bool = False,
        dropout: float = 0.15,
        alpha: float = 1.0,
        **solver_options: Unpack[SolverOptions],
    ) -> None:
        super().__init__()
        check_positive(bond_feature_dim=bond_feature_dim, out_dim=out_dim)
        check_positive(hidden_dim=hidden_dim, num_layers=num_layers)
        check_probability("dropout", dropout)
        if contraction is None:
            raise ValueError("contraction=None is invalid for this network; use a value in (0, 1).")
        self.out_dim, width = out_dim, hidden_dim
        self.atom_encoder = FeatureProjection("atom", atom_feature_dim, width)
        self.layers = SILVAStack(
            SILVALayer(
                width,
                width,
                local=GatedBondLocal(width, bond_feature_dim),
                global_term="mean" if mean_field else None,
                config=_SOLVER.replace(alpha=alpha, **solver_options),
                activation=None,
                output_activation=torch.relu,
                stimulus=nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width)),
                contraction=contraction,
            )
            for _ in range(num_layers)
        )
        self.updates = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), *_mlp(width, 2 * width, width, dropout))
            for _ in range(num_layers)
        )
        self.norm = nn.LayerNorm(width)
        self.head = _mlp(3 * width, width, out_dim, dropout)

    def _predict(
        self, x: Tensor, structure: Structure, return_results: bool
    ) -> tuple[Tensor, StackOutput]:
        hidden = self.atom_encoder(x)

        def link(index: int, state: Tensor) -> Tensor:
            nonlocal hidden
            hidden = updated = torch.add(hidden, self.updates[index](state))
            return updated

        solved = self.layers(hidden, structure, link, return_results)
        atoms = self.norm(link(len(self.layers) - 1, solved.states[-1]))
        total = pool(atoms, structure, "sum") / _TYPICAL_ATOMS
        pooled = [total, pool(atoms, structure, "mean"), pool(atoms, structure, "max")]
        output = self.head(torch.cat(pooled, dim=1))
        return output, solved


def _mlp(in_dim: int, width: int, out_dim: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(in_dim, width), nn.SiLU(), nn.Dropout(dropout), nn.Linear(width, out_dim)
    )

"""The paper's energy diagnostic."""

from typing import Literal

from torch import Tensor

from silva_operators.arguments import check_choice


def quadratic_interaction_energy(
    z: Tensor, interaction: Tensor, reduction: Literal["none", "sum", "mean"] = "mean"
) -> Tensor:
    r"""Per row :math:`|z|^2 - z \cdot \mathrm{interaction}`: a diagnostic, not a stability proof.

    Args:
        z: (rows, width).
        interaction: The same shape.
        reduction: ``"none"``, ``"sum"`` or ``"mean"`` over the rows.
    """
    check_choice("reduction", reduction, ("none", "sum", "mean"))
    if z.shape != interaction.shape:
        raise ValueError(
            f"z {tuple(z.shape)} and interaction {tuple(interaction.shape)} must have one shape."
        )
    energy = (z * (z - interaction)).sum(-1)
    if reduction == "none":
        return energy
    return energy.sum() if reduction == "sum" else energy.mean()

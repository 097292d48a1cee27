"""The call that the molecular networks share."""

from typing import TYPE_CHECKING, Literal, overload

from torch import Tensor, nn

from silva_operators import SILVANetworkOutput, SILVAStack, Structure
from silva_operators.toolkit import StackOutput
from silva_presets_molecular.inputs import MoleculeData, read_molecules


class MolecularModel(nn.Module):
    """A model from molecules to numbers. A subclass builds ``layers`` and defines `_predict`."""

    layers: SILVAStack
    out_dim: int

    @property
    def hidden_dims(self) -> list[int]:
        """Each layer's width."""
        return self.layers.hidden_dims

    @overload
    def forward(
        self,
        data: MoleculeData | None = None,
        *,
        x: Tensor | None = None,
        edge_index: Tensor | None = None,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        num_graphs: int | None = None,
        return_state: Literal[False] = False,
        return_results: Literal[False] = False,
    ) -> Tensor: ...
    @overload
    def forward(
        self,
        data: MoleculeData | None = None,
        *,
        x: Tensor | None = None,
        edge_index: Tensor | None = None,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        num_graphs: int | None = None,
        return_state: Literal[True],
        return_results: bool = False,
    ) -> SILVANetworkOutput: ...
    @overload
    def forward(
        self,
        data: MoleculeData | None = None,
        *,
        x: Tensor | None = None,
        edge_index: Tensor | None = None,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        num_graphs: int | None = None,
        return_state: bool = False,
        return_results: Literal[True],
    ) -> SILVANetworkOutput: ...
    @overload
    def forward(
        self,
        data: MoleculeData | None = None,
        *,
        x: Tensor | None = None,
        edge_index: Tensor | None = None,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        num_graphs: int | None = None,
        return_state: bool = False,
        return_results: bool = False,
    ) -> Tensor | SILVANetworkOutput: ...
    def forward(
        self,
        data: MoleculeData | None = None,
        *,
        x: Tensor | None = None,
        edge_index: Tensor | None = None,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        num_graphs: int | None = None,
        return_state: bool = False,
        return_results: bool = False,
    ) -> Tensor | SILVANetworkOutput:
        """Predict (molecules, out_dim), or (molecules,) when ``out_dim`` is 1.

        Args:
            data: A PyG ``Data`` or ``Batch``, or any object with the next four as attributes.
            x: (atoms,) or (atoms, columns).
            edge_index: (2, edges), sources in row 0; a bond is two edges.
            edge_attr: (edges,) or (edges, columns).
            batch: (atoms,) each atom's molecule.
            num_graphs: Counts trailing empty molecules.
            return_state: Return a :class:`SILVANetworkOutput`.
            return_results: The same, with each layer's report.
        """
        x, structure = read_molecules(data, x, edge_index, edge_attr, batch, num_graphs)
        output, solved = self._predict(x, structure, return_results)
        return solved.finish(output.squeeze(1) if self.out_dim == 1 else output, return_state)

    if TYPE_CHECKING:
        __call__ = forward

    def _predict(
        self, x: Tensor, structure: Structure, return_results: bool
    ) -> tuple[Tensor, StackOutput]:
        """Return the (molecules, out_dim) output, and the layers' states."""
        raise NotImplementedError

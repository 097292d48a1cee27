"""A graph network for few labels on a graph whose neighbours are alike."""

from collections.abc import Sequence
from typing import Unpack

from torch import Tensor, nn

from silva_operators import GraphLocal, SILVALayer, SILVAStack, Structure, build_mlp_head
from silva_operators.toolkit import StackOutput
from silva_presets_graph.contractive_network import TYPICAL_NODES, ContractiveNetwork, solver_config
from silva_presets_graph.encoders import FeatureEncoder
from silva_presets_graph.inputs import Task
from silva_solvers import SolverOptions


class SILVADiffusionNetwork(ContractiveNetwork):
    r"""Encodes each node, spreads the result over the graph, and reads the equilibrium.

    .. math:: z = (1 - c)\,S(x) + c\,\hat A \tanh z

    :math:`S` is a :class:`FeatureEncoder` and :math:`\hat A` the symmetrically normalised adjacency
    with self loops, so the field is :math:`c`-contractive in L2. It has no weights, which is why a
    few labels per class suffice.

    Args:
        in_dim: The input's width.
        hidden_dim: The state's width.
        out_dim: The output's width.
        task: ``"node"`` for a row per node, ``"graph"`` for a row per graph.
        contraction: :math:`c`, in (0, 1). A node is felt over about :math:`c / (1 - c)` hops.
        directed: Let :math:`\hat A` be the mean over incoming edges, with no self loops, so that
            features travel along the edges. The field is then contractive in the max norm.
        input_dropout: The share of features dropped in training.
        dropout: The head's dropout.
        normalize_input: Scale each row of ``x`` to length 1, as suits counts of words.
        edge_weights: Weight the edges by ``edge_weight``.
        head_hidden_dims: Widths of the head's hidden blocks.
        typical_nodes: With ``task="graph"`` the head reads the nodes' mean, their maximum, and
            their sum divided by this.
        alpha: The solver's damping.
        **solver_options: Any :class:`SolverConfig` field. The defaults are implicit gradients and
            relative tolerances of 1e-4.
    """

    def __init__(
        self,
        in_dim: int,
        hidden_dim: int,
        out_dim: int,
        *,
        task: Task = "node",
        contraction: float = 0.85,
        directed: bool = False,
        input_dropout: float = 0.5,
        dropout: float = 0.5,
        normalize_input: bool = False,
        edge_weights: bool = False,
        head_hidden_dims: Sequence[int] = (),
        typical_nodes: float = TYPICAL_NODES,
        alpha: float = 1.0,
        **solver_options: Unpack[SolverOptions],
    ) -> None:
        super().__init__(task, typical_nodes, edge_weights)
        if contraction is None:
            raise ValueError("contraction=None is invalid here; use a value in (0, 1).")
        self.encoder = FeatureEncoder(
            in_dim,
            hidden_dim,
            input_dropout=input_dropout,
            normalize_input=normalize_input,
            project=False,
        )
        diffusion = GraphLocal(
            hidden_dim,
            aggregation="mean" if directed else "symmetric",
            add_self_loops=not directed,
            edge_weights=edge_weights,
            project=False,
        )
        layer = SILVALayer(
            hidden_dim,
            hidden_dim,
            local=diffusion,
            global_term=None,
            config=solver_config(alpha, solver_options),
            output_activation=None,
            stimulus=nn.Identity(),
            contraction=contraction,
        )
        self.layers, self._share = SILVAStack([layer]), 1 - contraction
        self.head = build_mlp_head(self._head_width(hidden_dim), out_dim, head_hidden_dims, dropout)

    def _solve(
        self, x: Tensor, structure: Structure, return_results: bool
    ) -> tuple[Tensor, StackOutput]:
        solved = self.layers(self._share * self.encoder(x), structure, None, return_results)
        return solved.states[-1], solved

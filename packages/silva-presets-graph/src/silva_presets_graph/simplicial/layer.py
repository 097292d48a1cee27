"""The equilibrium layer for signals on one rank of a complex."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Literal, get_args, overload

from torch import Tensor, nn

from silva_operators import (
    Field,
    HarmonicGlobal,
    Init,
    SANLocal,
    SILVALayer,
    SimplicialComplex,
    Structure,
    Weighting,
)
from silva_operators.toolkit import (
    DEFAULT_ORDER,
    CellStructure,
    check_choice,
    check_positive,
    check_rank,
    is_plain,
    recomputed_if_large,
    skippable,
    stabilise,
    warn_unused,
)
from silva_solvers import SolverConfig, SolverResult

Harmonic = Literal["approximate", "exact", "none"]
UNROLLED_BUDGET = 10


class SILVASimplicialLayer(SILVALayer):
    r"""The fixed point of upper attention, lower attention and the harmonic projection.

    .. math::
        z = \tanh\big(W_{stim} x + \mathrm{SANConv}_{up}(y) + \mathrm{SANConv}_{down}(y)
        + P y \Theta_h\big), \qquad y = \tanh z

    Each sample on each complex is solved on its own. Any other operator may be assigned to
    ``local``, ``global_term`` or ``self_term``; its ``edge_index`` links the simplices that touch.

    Args:
        in_dim: The input's width.
        hidden_dim: The state's width.
        rank: The signal's rank: 0 for vertices, 1 for edges, 2 for triangles, and so on.
        weighting: ``"mask"``, ``"values"`` or ``"signed"``; see :class:`SANConv`. A signed layer
            has no bias, and is equivariant to orientation.
        n_filters: The order of each attention filter.
        harmonic: :math:`P`: ``"approximate"``, ``"exact"`` or ``"none"``.
        order_harmonic: The approximation's power.
        config: The solver's settings; by default 10 unrolled steps with ``alpha=0.5``.
        contraction: Makes the field provably contractive in L2; see :class:`SILVALayer`.
        init: ``"stable"`` or ``"paper"``.
    """

    attribute_names: ClassVar[dict[str, str]] = {"stimulus": "input_injection"}
    input_names = ("complex",)
    input_injection: nn.Module

    def __init__(
        self,
        in_dim: int,
        hidden_dim: int = 64,
        *,
        rank: int = 1,
        weighting: Weighting = "mask",
        n_filters: int = 2,
        harmonic: Harmonic = "approximate",
        order_harmonic: int = DEFAULT_ORDER,
        config: SolverConfig | None = None,
        contraction: float | None = None,
        init: Init = "stable",
    ) -> None:
        check_positive(in_dim=in_dim, hidden_dim=hidden_dim, order_harmonic=order_harmonic)
        check_rank("rank", rank)
        check_choice("harmonic", harmonic, get_args(Harmonic))
        if harmonic != "approximate" and order_harmonic != DEFAULT_ORDER:
            warn_unused("order_harmonic", order_harmonic, f"with harmonic={harmonic!r}")
            order_harmonic = DEFAULT_ORDER
        default = SolverConfig(alpha=0.5).with_unrolled_budget(UNROLLED_BUDGET)
        super().__init__(
            in_dim,
            hidden_dim,
            local=None,
            global_term=None,
            config=default if config is None else config,
            normalize=False,
            stimulus=nn.Linear(in_dim, hidden_dim, bias=weighting != "signed"),
            contraction=contraction,
            contraction_norm=None if contraction is None else "l2",
            init=init,
        )
        self.rank, self.weighting = rank, weighting
        sides: list[Literal["upper", "lower"]] = ["upper", "lower"] if rank else ["upper"]
        self.local = nn.ModuleList(SANLocal(hidden_dim, s, n_filters, weighting) for s in sides)
        if harmonic != "none":
            self.global_term = HarmonicGlobal(hidden_dim, harmonic == "exact", order_harmonic)
        if init == "stable" and contraction is None:
            for term in self._every_term():
                stabilise(term)

    def bind(self, x: Tensor, structure: Structure, z0: Tensor | None = None) -> Field:
        """The field over rows laid out as (cells, samples); see :func:`record_fields`."""
        cells = _as_cells(structure)
        start = None if z0 is None else self._state_rows("z0", z0, x, cells)
        terms = self._every_term()
        if any(_may_read_edges(term) for term in terms):
            return super().bind(cells.rows(x), cells.with_edges(), start)
        field = super().bind(cells.rows(x), cells, start)
        is_pure = all(is_plain(t, SANLocal) or is_plain(t, HarmonicGlobal) for t in terms)
        if field.config.assumes_equilibrium or self.dropout is not None or not is_pure:
            return field
        # Storing every unrolled step's attention would take many times the memory of its states.
        return replace(field, override=lambda z: recomputed_if_large(field.step, z))

    def step_through_f(self, x: Tensor, structure: Structure) -> Callable[[Tensor], Tensor]:
        """The step of a layer whose ``f`` is overridden; it sees states in the signal's shape."""
        cells = _as_cells(structure)
        return lambda z: cells.rows(self.f(cells.signal(z), x, cells.complex))

    def solve(
        self, x: Tensor, structure: Structure, z0: Tensor | None, return_result: bool
    ) -> Tensor | SolverResult[Tensor]:
        """What ``forward`` does once it has the structure, which a network shares among layers."""
        cells = _as_cells(structure)
        field = self.field_to_solve(x, cells, z0)
        if return_result:
            return cells.result_as_signal(field.solve())
        return cells.signal(field.equilibrium())

    @skippable
    def f(self, z: Tensor, x: Tensor, complex: SimplicialComplex) -> Tensor:  # type: ignore[override]
        """One undamped step from the state ``z``."""
        cells = CellStructure(x, complex, self.rank)
        return cells.signal(self.step_once(self._state_rows("z", z, x, cells), x, cells))

    def branches(  # type: ignore[override]
        self, z: Tensor, x: Tensor, complex: SimplicialComplex
    ) -> dict[str, Tensor]:
        """Each branch's contribution at the state ``z``; see :meth:`Field.branches`."""
        cells = CellStructure(x, complex, self.rank)
        field = self.bind(x, cells, z)
        return {name: cells.signal(rows) for name, rows in field.branches(field.start).items()}

    @overload  # type: ignore[override]
    def forward(
        self,
        x: Tensor,
        complex: SimplicialComplex,
        z0: Tensor | None = None,
        return_result: Literal[False] = False,
    ) -> Tensor: ...
    @overload
    def forward(
        self,
        x: Tensor,
        complex: SimplicialComplex,
        z0: Tensor | None = None,
        *,
        return_result: Literal[True],
    ) -> SolverResult[Tensor]: ...
    @overload
    def forward(
        self,
        x: Tensor,
        complex: SimplicialComplex,
        z0: Tensor | None = None,
        return_result: bool = False,
    ) -> Tensor | SolverResult[Tensor]: ...
    @skippable
    def forward(
        self,
        x: Tensor,
        complex: SimplicialComplex,
        z0: Tensor | None = None,
        return_result: bool = False,
    ) -> Tensor | SolverResult[Tensor]:
        """Solve for the (..., cells, hidden_dim) state.

        Args:
            x: (..., cells, in_dim).
            complex: The signal's complex, or a batch of them.
            z0: Where to start; zero by default.
            return_result: Return the solver's report, whose ``z`` is the state.
        """
        return self.solve(x, CellStructure(x, complex, self.rank), z0, return_result)

    if TYPE_CHECKING:
        __call__ = forward  # type: ignore[assignment]

    def _every_term(self) -> list[nn.Module]:
        return [term for role in self.terms().values() for term in role]

    def _state_rows(self, name: str, z: Tensor, x: Tensor, cells: CellStructure) -> Tensor:
        if z.shape != (*x.shape[:-1], self.hidden_dim):
            raise ValueError(
                f"{name} has shape {tuple(z.shape)}, but the state is "
                f"{(*x.shape[:-1], self.hidden_dim)}: that of x, with hidden_dim channels."
            )
        return cells.rows(z)


def _may_read_edges(term: nn.Module) -> bool:
    if isinstance(term, SANLocal):
        return term.neighbours == "edges"
    return not isinstance(term, HarmonicGlobal)


def _as_cells(structure: Structure) -> CellStructure:
    if not isinstance(structure, CellStructure):
        raise TypeError("A simplicial layer needs a complex; call it as layer(x, complex).")
    return structure

"""Checks at run time what a type checker cannot see in a user's operator."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from silva_operators.arguments import check_positive
from silva_operators.binding import Context, Operator
from silva_operators.branches import bind_term, in_rows
from silva_operators.custom import check_stated_bound, declares_graphs_apart, wanted_inputs
from silva_operators.gain_search import check_gains
from silva_operators.structure import Structure
from silva_solvers import SILVAVariationalDropout, SolverConfig, fixed_point

_GRAPH_SIZES = (7, 1, 12, 4)
_STEP = 1e-6


def check_operator(
    op: nn.Module, dim: int | None = None, *, edge_dim: int | None = None, in_dim: int | None = None
) -> None:
    """Raise unless a module behaves as a layer's branch must.

    A float64 copy is called as a layer would call it, on a batch of small random graphs, in the
    mode (training or eval) that the module is in. It must

    - keep the signal's shape and dtype, and leave its arguments unchanged;
    - be finite, with finite gradients, at the zero state and without edges;
    - give the same output on every step of a solve;
    - give a graph the same output alone as in a batch, unless ``keeps_graphs_apart`` is False;
    - have gradients that match finite differences, for the signal and every parameter;
    - keep to the Lipschitz bound that it states, if any, during a search for a worse gain.

    The module and the random generators are left as they were. A pass is evidence, not proof.

    Args:
        op: The module.
        dim: The signal's width; by default ``op.dim``.
        edge_dim: The width of ``edge_attr``; by default ``op.edge_dim``, or no edge features.
        in_dim: The width of the input ``x``, for a module that takes it; by default ``dim``.

    Raises:
        TypeError: If a layer could not call it, or it returns no tensor of the signal's dtype.
        ValueError: For any other fault, with the remedy.
    """
    if not isinstance(op, nn.Module):
        raise TypeError(f"op must be an nn.Module, not {op!r}; build the operator first.")
    name, wanted = type(op).__name__, dict(wanted_inputs(op))
    check_stated_bound(op)
    dim = getattr(op, "dim", None) if dim is None else dim
    edge_dim = getattr(op, "edge_dim", None) if edge_dim is None else edge_dim
    if dim is None:
        raise ValueError(f"{name} does not say its width; call check_operator(op, dim=...).")
    if wanted.get("edge_attr") and edge_dim is None:
        raise ValueError(f"{name} requires edge_attr; call check_operator(op, edge_dim=...).")
    in_dim = dim if in_dim is None else in_dim
    check_positive(dim=dim, in_dim=in_dim, edge_dim=1 if edge_dim is None else edge_dim)

    with (
        torch.device("cpu"),
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
        torch.enable_grad(),
    ):
        torch.default_generator.manual_seed(0)
        op = copy.deepcopy(op).to("cpu", torch.float64)
        case = _Case.random(dim, edge_dim, in_dim)
        _check_call(op, case)
        _check_repeatable(op, case)
        check_gains(op, dim, edge_dim, in_dim)
        for part in op.modules():
            if isinstance(part, nn.Dropout | SILVAVariationalDropout):
                part.eval()
        _check_finite(op, case)
        if declares_graphs_apart(op) is not False:
            _check_graphs_apart(op, case)
        _check_gradients(op, case)


@dataclass(frozen=True)
class _Case:
    z: Tensor
    x: Tensor
    edge_index: Tensor
    edge_attr: Tensor | None
    batch: Tensor

    @classmethod
    def random(cls, dim: int, edge_dim: int | None, in_dim: int) -> Self:
        batch = torch.repeat_interleave(torch.tensor(_GRAPH_SIZES))
        linked = (torch.rand(len(batch), len(batch)) < 0.4) & (batch[:, None] == batch)
        edge_index = linked.fill_diagonal_(False).nonzero().T
        z, x = (torch.randn(len(batch), width).double() for width in (dim, in_dim))
        edge_attr = torch.rand(edge_index.shape[1], edge_dim).double() if edge_dim else None
        return cls(z, x, edge_index, edge_attr, batch)

    def with_edges(self, kept: Tensor) -> Self:
        edge_attr = None if self.edge_attr is None else self.edge_attr[kept]
        return replace(self, edge_index=self.edge_index[:, kept], edge_attr=edge_attr)

    def graph(self, index: int) -> Self:
        rows = self.batch == index
        own = self.with_edges(rows[self.edge_index[0]])
        edge_index, batch = own.edge_index - rows.nonzero()[0], self.batch[rows] - index
        return replace(own, z=self.z[rows], x=self.x[rows], edge_index=edge_index, batch=batch)

    def context(self) -> Context:
        structure = Structure(self.z, self.edge_index, self.edge_attr, self.batch)
        return Context(structure, self.z.detach(), self.x)

    def apply(self, op: nn.Module, context: Context | None = None) -> Tensor:
        context = self.context() if context is None else context
        bound = bind_term(op, context)
        return in_rows(bound, bound.step(self.z), context)


@contextmanager
def _noting(op: nn.Module, situation: str) -> Iterator[None]:
    """Say what the module was given, if its own code fails."""
    try:
        yield
    except Exception as error:
        error.add_note(f"check_operator called {type(op).__name__} {situation}.")
        raise


@torch.no_grad()
def _check_call(op: nn.Module, case: _Case) -> None:
    name, own = type(op).__name__, copy.deepcopy(case)
    context = own.context()
    given = {"its signal": own.z, "x": own.x, **context.structure.inputs()}
    before = copy.deepcopy(given)
    situation = f"in float64 with a signal of shape {tuple(case.z.shape)}"
    with _noting(op, f"{situation}; check dim, and make new tensors with z.new_zeros and the like"):
        out = own.apply(op, context)
    if isinstance(op, Operator) and (out.shape, out.dtype) != (case.z.shape, case.z.dtype):
        raise ValueError(
            f"{name} gave {out.dtype} of shape {tuple(out.shape)} {situation}; keep both, or set "
            "per_graph=True in its Bound if it gives one row per graph."
        )
    for argument, value in given.items():
        if value is not None and not torch.equal(value, before[argument]):
            raise ValueError(
                f"{name} overwrites {argument}, which other branches and later steps read too. "
                "Use out-of-place operations: no `+=` on an argument, and no inplace=True."
            )


@torch.no_grad()
def _check_repeatable(op: nn.Module, case: _Case) -> None:
    step, outputs = bind_term(op, case.context()).step, []

    def record(z: Tensor) -> Tensor:
        outputs.append(step(case.z).clone())
        return z + 1

    # Within a solve, where variational dropout keeps its mask.
    fixed_point(record, torch.zeros(1), SolverConfig(max_iter=3, tol=0))
    if not all(torch.allclose(out, outputs[0], 1e-10, 1e-12, equal_nan=True) for out in outputs):
        raise ValueError(
            f"{type(op).__name__} is not deterministic: two steps from one signal differ, so its "
            "field has no fixed point. Replace nn.Dropout with SILVAVariationalDropout, and keep "
            "no state between calls. For unrolled training alone, check op.eval() instead."
        )


def _check_finite(op: nn.Module, case: _Case) -> None:
    no_edges = torch.zeros(case.edge_index.shape[1], dtype=torch.bool)
    for situation, own in {
        "on graphs with isolated nodes": case,
        "at the zero state, where every solve starts": replace(case, z=torch.zeros_like(case.z)),
        "with no edges": case.with_edges(no_edges),
    }.items():
        own = replace(own, z=own.z.clone().requires_grad_())
        with _noting(op, situation):
            out = own.apply(op)
        grads = [g for g in _gradients(out, [own.z, *_trained(op).values()]) if g is not None]
        for what, tensors in (("output", [out]), ("gradient", grads)):
            if not all(tensor.isfinite().all() for tensor in tensors):
                raise ValueError(
                    f"{type(op).__name__} has a non-finite {what} {situation}. Clamp degrees and "
                    "other divisors, and add a small constant under roots and logarithms."
                )


@torch.no_grad()
def _check_graphs_apart(op: nn.Module, case: _Case) -> None:
    together = case.apply(op)
    for index in range(len(_GRAPH_SIZES)):
        own = case.graph(index)
        with _noting(op, f"on a second input, one graph of {len(own.z)} nodes; cache nothing"):
            alone, batched = own.apply(op), together[case.batch == index]
        if not torch.allclose(alone, batched, 1e-7, 1e-9):
            raise ValueError(
                f"{type(op).__name__} leaks between graphs: graph {index} differs by "
                f"{float((alone - batched).abs().max()):.3g} alone and in a batch. Take `batch` "
                "and reduce within each graph, as pool_entities does, and avoid BatchNorm. If "
                "mixing is intended, set keeps_graphs_apart = False."
            )


def _check_gradients(op: nn.Module, case: _Case) -> None:
    case = replace(case, z=case.z.clone().requires_grad_())
    leaves = {"its signal": case.z} | {f"the parameter {k!r}": v for k, v in _trained(op).items()}
    weights = torch.randn_like(case.z)
    grads = _gradients(case.apply(op) * weights, list(leaves.values()))

    @torch.no_grad()
    def moved(leaf: Tensor, change: Tensor) -> float:
        original = leaf.clone()
        leaf.add_(change)
        value = float((case.apply(op) * weights).sum())
        leaf.copy_(original)
        return value

    for (what, leaf), grad in zip(leaves.items(), grads, strict=True):
        direction = torch.randn_like(leaf)
        change = _STEP * direction
        measured = (moved(leaf, change) - moved(leaf, -change)) / (2 * _STEP)
        claimed = 0.0 if grad is None else float((grad * direction).sum())
        if not abs(claimed - measured) <= 1e-4 * abs(measured) + 1e-6:
            raise ValueError(
                f"{type(op).__name__} has a wrong gradient for {what}: {claimed:.4g} where finite "
                f"differences give {measured:.4g}. Look for detach, no_grad, NumPy, a cast to "
                "float32 or a faulty custom backward."
            )
        if grad is None and leaf is not case.z:
            raise ValueError(
                f"{type(op).__name__} never uses {what}, so it would not train and would stop "
                "DistributedDataParallel. Remove or freeze it; if it is for edge features, call "
                "check_operator(op, edge_dim=...)."
            )


def _trained(op: nn.Module) -> dict[str, Tensor]:
    return {name: weight for name, weight in op.named_parameters() if weight.requires_grad}


def _gradients(out: Tensor, leaves: list[Tensor]) -> list[Tensor | None]:
    if not out.requires_grad:
        return [None] * len(leaves)
    return list(torch.autograd.grad(out.sum(), leaves, allow_unused=True))

"""Measuring a trained model, as plain data from which the report is drawn."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from silva_operators import Field, record_fields
from silva_solvers import SolverResult, record_solves, spectral_radius
from silva_train.objective import Objective

_POINTS = 2000
_PATHS = 12
_STEPS = 30


def describe_fit(objective: Objective, output: Tensor, labels: Tensor) -> list[dict[str, Any]]:
    """Return each target's confusion counts, or a sample of its true and predicted numbers."""
    described: list[dict[str, Any]] = []
    for target, part, column in objective.labelled(output, labels):
        solved = ~part.isnan().any(dim=1)
        predicted, true = target.decode(part[solved]), column[solved]
        if target.classes:
            pairs = torch.stack([true.long(), predicted.argmax(dim=1)], dim=1)
            cells, counts = torch.unique(pairs, dim=0, return_counts=True)
            confusion = torch.cat([cells, counts[:, None]], dim=1).tolist()
            found = {"classes": list(target.classes), "confusion": confusion}
        else:
            kept = _spaced(len(true), _POINTS)
            found = {"true": _rounded(true[kept]), "predicted": _rounded(predicted[kept])}
        described.append({"name": target.name, **found})
    return described


@torch.no_grad()
def describe_layers(model: nn.Module, forward: Callable[[], object]) -> list[dict[str, Any]]:
    """Return the dynamics of each SILVA layer that ``forward`` calls.

    A model without one, such as a user's own ``DEQLayer``, gets the residuals of its solves alone.
    """
    with record_solves("ignore") as results, record_fields(model) as fields:
        forward()
    if not fields:
        return [
            {"name": f"solve {number}", **_describe_solve(result)}
            for number, result in enumerate(results, start=1)
        ]
    with record_solves("ignore"):
        return [_describe_field(field) for field in fields]


def _describe_field(field: Field) -> dict[str, Any]:
    config = field.config.replace(track_residuals=True, indexing=())
    result = field.solve(config)
    steps = np.unique(np.geomspace(1, max(result.iterations, 1), _STEPS).round()).astype(int)
    states = field.solve(config.replace(indexing=steps.tolist())).states
    norms = {name: term.double().norm() for name, term in field.branches(result.z).items()}
    whole = torch.stack(list(norms.values())).sum()
    return {
        "name": field.name or "model",
        **_describe_solve(result),
        "spectral_radius": spectral_radius(field.step, result.z, tol=1e-2),
        "branch_shares": {name: float(norm / whole) for name, norm in norms.items()},
        **_trajectories([field.start, *states]),
    }


def _describe_solve(result: SolverResult[Any]) -> dict[str, Any]:
    return {
        "solver": result.solver,
        "residuals": [*result.residuals, result.residual],
        "relative_residual": result.relative_residual,
    }


def _trajectories(states: Sequence[Tensor]) -> dict[str, Any]:
    """Follow a few rows of the state, in the two principal components of their paths."""
    rows = _spaced(len(states[0]), _PATHS)
    paths = torch.stack([state[rows].reshape(len(rows), -1) for state in states], dim=1).cpu()
    paths = paths[paths.isfinite().flatten(1).all(dim=1)].double()
    if not paths.numel():
        return {}
    centred = paths - paths.mean(dim=(0, 1))
    _, sizes, axes = torch.linalg.svd(centred.flatten(0, 1), full_matrices=False)
    missing = (0, max(0, 2 - len(sizes)))
    shares = sizes[:2].square() / sizes.square().sum().clamp(min=1e-300)
    return {
        "trajectories": _rounded(nn.functional.pad(centred @ axes[:2].T, missing)),
        "explained_variance": _rounded(nn.functional.pad(shares, missing)),
    }


def _spaced(count: int, most: int) -> list[int]:
    kept = min(count, most)
    return [pick * count // kept for pick in range(kept)]


def _rounded(values: Tensor) -> Any:
    return (
        [_rounded(row) for row in values]
        if values.dim() > 1
        else [float(f"{value:.6g}") for value in values.tolist()]
    )

"""What a package of presets needs beyond the top level. No other submodule is meant for import.

- Arguments: :func:`check_choice`, :func:`check_positive`, :func:`check_probability` and
  :func:`warn_unused` give every model the same messages.
- Networks: :func:`plan_layers` turns arguments into widths and solver settings,
  :class:`StackOutput` shapes the result, and :func:`pool` reads it out.
- Layers: :func:`stabilise`, :func:`skippable`, :class:`StepDropout` and a faster :func:`tanh`.
- Operators: :func:`aggregate` sums over edges without an edges x width tensor, and
  :func:`bind_mean_field` binds a map of each graph's mean.
- Users' modules: :func:`terms_of`, :func:`takes_options`, :func:`wanted_inputs`,
  :func:`keywords_for`, :func:`keeps_graphs_apart`, :func:`is_plain` and :func:`affine_parts`.
- Complexes: :class:`CellStructure` carries one through a layer, :func:`neighbourhood_for` reads a
  Laplacian, and :class:`ApproximateProjector` projects with it.
- Compilation and autocast: :func:`opaque`, :func:`can_read`, :func:`is_autocast` and
  :func:`no_autocast`.
"""

from silva_operators.arguments import check_choice, check_positive, check_probability, warn_unused
from silva_operators.branches import takes_options, terms_of
from silva_operators.custom import keeps_graphs_apart, keywords_for, wanted_inputs
from silva_operators.dropout import StepDropout
from silva_operators.heads import pool
from silva_operators.initialisation import stabilise
from silva_operators.kernels.adjacency import can_read
from silva_operators.kernels.dispatch import is_autocast, no_autocast, opaque
from silva_operators.kernels.sparse import aggregate
from silva_operators.kernels.tail import tanh
from silva_operators.operators.mean_field import bind_mean_field
from silva_operators.output import Activation
from silva_operators.protocols import OneOrMore
from silva_operators.shortcuts import affine_parts, is_plain, skippable
from silva_operators.simplicial.cells import CellStructure
from silva_operators.simplicial.complex import check_rank
from silva_operators.simplicial.filters import recomputed_if_large
from silva_operators.simplicial.harmonic import (
    DEFAULT_ORDER,
    ApproximateProjector,
    check_approximation,
)
from silva_operators.simplicial.neighbourhood import Matrix, neighbourhood_for
from silva_operators.stack import StackOutput, plan_layers

__all__ = [
    "DEFAULT_ORDER",
    "Activation",
    "ApproximateProjector",
    "CellStructure",
    "Matrix",
    "OneOrMore",
    "StackOutput",
    "StepDropout",
    "affine_parts",
    "aggregate",
    "bind_mean_field",
    "can_read",
    "check_approximation",
    "check_choice",
    "check_positive",
    "check_probability",
    "check_rank",
    "is_autocast",
    "is_plain",
    "keeps_graphs_apart",
    "keywords_for",
    "neighbourhood_for",
    "no_autocast",
    "opaque",
    "plan_layers",
    "pool",
    "recomputed_if_large",
    "skippable",
    "stabilise",
    "takes_options",
    "tanh",
    "terms_of",
    "wanted_inputs",
    "warn_unused",
]

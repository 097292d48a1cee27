"""The gradient methods that assume an equilibrium, by the name a config gives them."""

from collections.abc import Callable

from torch import Tensor

from silva_solvers._loop import FlatMap, Solution
from silva_solvers.gradients.approximate import jfb, neumann, phantom, shine
from silva_solvers.gradients.implicit import implicit
from silva_solvers.gradients.linear import LinearSolver

METHODS: dict[str, Callable[[FlatMap, Solution, LinearSolver], Tensor]] = {
    "implicit": implicit,
    "phantom": phantom,
    "neumann": neumann,
    "jfb": jfb,
    "shine": shine,
}

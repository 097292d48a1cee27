"""Limited-memory Broyden."""

from silva_solvers.rules.anderson import Anderson as Broyden

__all__ = ["Broyden"]

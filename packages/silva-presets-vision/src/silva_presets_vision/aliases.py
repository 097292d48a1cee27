"""Second names for a model's parts, which can be assigned like the first."""

from operator import attrgetter
from typing import Any

from torch import nn


def alias(path: str, doc: str) -> Any:
    """A property of an :class:`Aliased` module that stands for the dotted ``path``."""
    *parents, name = path.split(".")

    def owner(module: nn.Module) -> nn.Module:
        return attrgetter(".".join(parents))(module) if parents else module

    return property(
        lambda module: getattr(owner(module), name),
        lambda module, value: setattr(owner(module), name, value),
        doc=doc,
    )


class Aliased(nn.Module):
    """Honours property setters; torch would register the module beside the one that runs."""

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(known := getattr(type(self), name, None), property):
            known.__set__(self, value)
        else:
            super().__setattr__(name, value)

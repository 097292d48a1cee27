"""What a type checker asks of a user's operator. Do not inherit from these; just match them.

Each declares ``forward`` as well as ``__call__``, since torch types a module's call as taking
anything. A layer passes an empty edge list or an all-zero batch, never None.
"""

from typing import Any, Protocol, TypeAlias, TypeVar

from torch import Tensor

Made = TypeVar("Made", covariant=True)


class LocalOperator(Protocol):
    """A module over each row's neighbours."""

    def forward(self, z: Tensor, /, *, edge_index: Tensor) -> Tensor: ...
    def __call__(self, z: Tensor, /, *, edge_index: Tensor) -> Tensor: ...


class BondOperator(Protocol):
    """A local module that also reads edge features."""

    def forward(self, z: Tensor, /, *, edge_index: Tensor, edge_attr: Tensor) -> Tensor: ...
    def __call__(self, z: Tensor, /, *, edge_index: Tensor, edge_attr: Tensor) -> Tensor: ...


class GlobalOperator(Protocol):
    """A module over each whole graph."""

    def forward(self, z: Tensor, /, *, batch: Tensor) -> Tensor: ...
    def __call__(self, z: Tensor, /, *, batch: Tensor) -> Tensor: ...


class SelfOperator(Protocol):
    """A module over each row alone."""

    def forward(self, z: Tensor, /) -> Tensor: ...
    def __call__(self, z: Tensor, /) -> Tensor: ...


class OperatorFactory(Protocol[Made]):
    """A class or function from a width to a new operator."""

    # Modules are callable too; only classes and functions have a name.
    @property
    def __name__(self) -> str: ...
    def __call__(self, width: int, /, *args: Any, **kwargs: Any) -> Made: ...


class _Partial(Protocol[Made]):
    """A ``functools.partial`` of a factory, which has no name."""

    @property
    def keywords(self) -> dict[str, Any]: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Made: ...


_Branch: TypeAlias = str | Made | OperatorFactory[Made] | _Partial[Made] | None
LocalBranch: TypeAlias = _Branch[LocalOperator | BondOperator]
"""A local term: its name, a module, a factory, or None for none."""
GlobalBranch: TypeAlias = _Branch[GlobalOperator]
"""A global term: its name, a module, a factory, or None for none."""
SelfBranch: TypeAlias = _Branch[SelfOperator]
"""A self term: its name, a module, a factory, or None for none."""

Item = TypeVar("Item")
# Not a Sequence: a list of two classes of module would pass as a list of nn.Module, unchecked.
OneOrMore: TypeAlias = Item | list[Item] | tuple[Item, ...]
"""One branch, or a list of them."""

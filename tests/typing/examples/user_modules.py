"""Modules as users write them, right and wrong. The definitions themselves type-check."""

from torch import Tensor, nn


class Sized(nn.Module):
    def __init__(self, width: int = 8, scale: float = 1.0) -> None:
        super().__init__()


class Neighbours(Sized):
    def forward(
        self, z: Tensor, edge_index: Tensor | None = None, batch: Tensor | None = None
    ) -> Tensor:
        return z


class Whole(Sized):
    def forward(self, z: Tensor, batch: Tensor | None = None) -> Tensor:
        return z


class NeedsEdges(Sized):
    def forward(self, state: Tensor, edge_index: Tensor, x: Tensor | None = None) -> Tensor:
        return state


class NeedsBonds(Sized):
    def forward(self, z: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        return z


class NeedsBatch(Sized):
    def forward(self, z: Tensor, batch: Tensor) -> Tensor:
        return z


class Rows(Sized):
    def forward(self, z: Tensor) -> Tensor:
        return z


class WrongReturn(Sized):
    def forward(
        self, z: Tensor, edge_index: Tensor | None = None, batch: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        return z, z


class WrongSignal(Sized):
    def forward(
        self, z: list[float], edge_index: Tensor | None = None, batch: Tensor | None = None
    ) -> Tensor:
        return Tensor(z)


class WrongArgument(Sized):
    def forward(self, z: Tensor, edge_index: list[int], batch: int = 0) -> Tensor:
        return z


class WrongOptionalArgument(Sized):
    def forward(self, z: Tensor, edge_index: str = "", batch: int = 0) -> Tensor:
        return z


class WrongKeyword(Sized):
    def forward(
        self, z: Tensor, edges: Tensor | None = None, batches: Tensor | None = None
    ) -> Tensor:
        return z


class ExtraArgument(Sized):
    def forward(
        self,
        z: Tensor,
        temperature: float,
        edge_index: Tensor | None = None,
        batch: Tensor | None = None,
    ) -> Tensor:
        return z

"""The call that every image classifier shares."""

from typing import TYPE_CHECKING, Generic, Literal, TypeVar, overload

from torch import Tensor

from silva_presets_vision.aliases import Aliased

Output = TypeVar("Output")


class Classifier(Aliased, Generic[Output]):
    """A model from images to logits, or to its structured ``Output``."""

    @overload
    def forward(
        self,
        x: Tensor,
        return_state: Literal[False] = False,
        return_results: Literal[False] = False,
    ) -> Tensor: ...
    @overload
    def forward(
        self, x: Tensor, return_state: Literal[True], return_results: bool = False
    ) -> Output: ...
    @overload
    def forward(
        self, x: Tensor, return_state: bool = False, *, return_results: Literal[True]
    ) -> Output: ...
    @overload
    def forward(
        self, x: Tensor, return_state: bool = False, return_results: bool = False
    ) -> Tensor | Output: ...
    def forward(
        self, x: Tensor, return_state: bool = False, return_results: bool = False
    ) -> Tensor | Output:
        """Predict (samples, num_classes) logits.

        Args:
            x: (samples, channels, height, width).
            return_state: Return the logits with the state, in a named tuple.
            return_results: The same, with each layer's report.
        """
        return self._classify(x, return_state, return_results)

    if TYPE_CHECKING:
        __call__ = forward

    def _classify(self, x: Tensor, return_state: bool, return_results: bool) -> Tensor | Output:
        raise NotImplementedError

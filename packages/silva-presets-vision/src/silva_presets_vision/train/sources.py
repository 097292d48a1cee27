"""One picture of a data set, before it is decoded."""

from dataclasses import dataclass
from typing import Literal

from silva_presets_vision.train.decoding import Opener

Part = Literal["train", "val", "test"]


@dataclass(frozen=True, slots=True)
class Picture:
    """Where a picture is and what it shows.

    Attributes:
        name: Its path within the folder or data set that the user named.
        open: Gives the picture.
        label: Its class, if that is known.
        part: The set that it belongs to; ``"train"`` unless the data come divided.
    """

    name: str
    open: Opener
    label: str | None = None
    part: Part = "train"

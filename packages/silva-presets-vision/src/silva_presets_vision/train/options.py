"""The flags that say where the images are and how to read them."""

from dataclasses import dataclass
from pathlib import Path

from silva_presets_vision.train.augmentation import Augmentation
from silva_presets_vision.train.decoding import LARGEST_AUTO_SIZE, SMALLEST_SIZE
from silva_presets_vision.train.named import DATASETS, named_pictures
from silva_presets_vision.train.sources import Part, Picture
from silva_train import UserError, option

_LARGEST_SIZE = 1024
_DATASET_HELP = f"a torchvision data set in place of a folder: {', '.join(DATASETS)}"


@dataclass(frozen=True)
class PredictOptions:
    """Where the images are."""

    data: Path | None = option(None, "a folder of images, or an npz file", positional=True)
    dataset: str | None = option(None, _DATASET_HELP)
    root: Path | None = option(None, "the folder that torchvision keeps --dataset in")
    download: bool = option(False, "fetch --dataset into --root if it is missing")

    def __post_init__(self) -> None:
        if (self.data is None) == (self.dataset is None):
            both = ", not both" if self.dataset else ""
            raise UserError(f"name a folder of images, or --dataset NAME --root DIR{both}")
        if self.dataset is not None and self.root is None:
            raise UserError(f"--dataset {self.dataset} needs --root, the folder to keep it in")
        if self.dataset is None and (self.root is not None or self.download):
            raise UserError("--root and --download go with --dataset; leave them out for a folder")

    def named(self, parts: tuple[Part, ...]) -> list[Picture]:
        """The pictures in some parts of ``dataset``."""
        assert self.dataset is not None
        assert self.root is not None
        return named_pictures(self.dataset, self.root, self.download, parts)


@dataclass(frozen=True)
class TrainOptions(PredictOptions):
    """Where the images are, and how they are prepared."""

    data: Path | None = option(
        None,
        "a folder with a folder for each class, or with train, val and test ones; or an npz file",
        positional=True,
    )
    image_size: int | None = option(
        None, f"the side that images are resized to; unset, their own, up to {LARGEST_AUTO_SIZE}"
    )
    augment: Augmentation = option(
        "shift", "random shifts; also left-right mirroring; also right-angle turns; or none"
    )
    cache_mb: int = option(1024, "memory for decoded images; the rest are read again each epoch")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.image_size is not None and not SMALLEST_SIZE <= self.image_size <= _LARGEST_SIZE:
            raise UserError(
                f"--image-size is {self.image_size}, but must be from {SMALLEST_SIZE} to "
                f"{_LARGEST_SIZE}"
            )
        if self.cache_mb < 0:
            raise UserError(f"--cache-mb is {self.cache_mb}, but must be 0 or more")

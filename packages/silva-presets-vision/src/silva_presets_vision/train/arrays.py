"""Labelled images in an npz file."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from silva_presets_vision.train.sources import Part, Picture
from silva_train import UserError
from silva_train.data.arrays import Arrays


def is_archive(path: Path) -> bool:
    """Whether the path names an npz file."""
    return path.suffix.casefold() == ".npz" and not path.is_dir()


def archived_pictures(path: Path, parts: tuple[Part, ...]) -> list[Picture]:
    """The pictures in ``x_PART``, with ``y_PART`` for training. The first part must be there."""
    arrays, pictures = Arrays(path), []
    arrays.require(f"x_{parts[0]}")
    for part in parts:
        if name := arrays.find(f"x_{part}"):
            images = _images(arrays, name)
            is_labelled = "train" in parts
            labels = _labels(arrays, part, len(images)) if is_labelled else [None] * len(images)
            for index, (image, label) in enumerate(zip(images, labels, strict=True)):
                opener = partial(Image.fromarray, image)
                pictures.append(Picture(f"{name}/{index}", opener, label, part))
    return pictures


def _images(arrays: Arrays, name: str) -> NDArray[Any]:
    images = arrays.read(name)
    if images.ndim == 4 and images.shape[3] == 1:
        images = images[..., 0]
    is_shaped = images.ndim >= 3 and images.shape[3:] in ((), (3,), (4,)) and images.size
    if images.dtype != np.uint8 or not is_shaped:
        raise UserError(
            f"{arrays.path}: {name} is {images.dtype} of shape {images.shape}, but must be uint8 "
            "of shape (images, height, width), or with 1, 3 or 4 channels last"
        )
    return images


def _labels(arrays: Arrays, part: Part, count: int) -> list[str | None]:
    name = arrays.require(f"y_{part}")
    cells = arrays.labels(name, f"x_{part}", count)
    if len(cells[0]) != 1:
        raise UserError(f"{arrays.path}: {name} must hold one class for each image, not a table")
    labels = [row[0].removesuffix(".0") or None for row in cells]
    if not (found := arrays.find("classes")) or arrays.read(name).dtype.kind in "SU":
        return labels
    classes = {str(index): text for index, text in enumerate(arrays.texts(found).ravel().tolist())}
    if unknown := {label for label in labels if label} - classes.keys():
        raise UserError(
            f"{arrays.path}: {name} holds the class {min(unknown)}, but {found} names only 0 to "
            f"{len(classes) - 1}; name every class"
        )
    return [label and classes[label] for label in labels]

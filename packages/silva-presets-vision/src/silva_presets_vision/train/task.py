"""From a folder of images to training data, and to rows of predictions."""

import hashlib
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import default_collate

from silva_presets_vision.train.arrays import archived_pictures, is_archive
from silva_presets_vision.train.augmentation import AUGMENTATIONS
from silva_presets_vision.train.decoding import Pixels, as_input, decode_all, usual_size
from silva_presets_vision.train.folders import find_pictures, labelled_pictures
from silva_presets_vision.train.options import PredictOptions, TrainOptions
from silva_presets_vision.train.recipes import MODELS, choose_recipe
from silva_presets_vision.train.sources import Picture
from silva_presets_vision.train.splitting import split_pictures
from silva_presets_vision.train.store import LabelledImages, Store
from silva_train import BadRow, Chunk, Objective, Recipe, TrainingData, UserError

_TEST_CHUNK = 64

_log = logging.getLogger("silva_train")


class ImageTask:
    """Classify images, from a folder per class, an npz file or a torchvision data set."""

    train_options = TrainOptions
    predict_options = PredictOptions
    models = MODELS

    def read(self, options: TrainOptions, seed: int, /) -> TrainingData:
        """Decode, check and divide the images."""
        if options.data is None:
            found = options.named(("train", "test"))
        elif is_archive(options.data):
            found = archived_pictures(options.data, ("train", "val", "test"))
        else:
            found = labelled_pictures(options.data)
        pictures = [picture for picture in found if picture.label is not None]
        size = options.image_size or usual_size([picture.open for picture in pictures])
        store = Store(pictures, size, options.cache_mb * 2**20)
        classes = _classes(pictures, store)
        index = {name: position for position, name in enumerate(classes)}
        labels = {row: index.get(pictures[row].label or "") for row in store.digests}
        known = {row: label for row, label in labels.items() if label is not None}
        split = split_pictures(pictures, {row: store.digests[row] for row in known}, seed)
        channels = 1 if store.coloured.isdisjoint(split.train) else 3
        _announce(store, size, channels)

        in_arrays = options.data is not None and is_archive(options.data)
        classless = "has no class" if in_arrays else "is not in a class's folder"
        left_out = {one.name: classless for one in found if one.label is None}
        left_out |= {pictures[row].name: reason for row, reason in store.errors.items()}
        for row in labels.keys() - known.keys():
            left_out[pictures[row].name] = (
                f"its class {pictures[row].label!r} has no training image"
            )
        train, val, test = (
            LabelledImages(store, rows, [known[row] for row in rows], channels) for rows in split
        )
        # A resumed run compares this, and so refuses images that have changed.
        fingerprint = hashlib.sha256(
            repr([(store.digests[r], c) for r, c in known.items()]).encode()
        )
        return TrainingData(
            description={
                "image_size": size,
                "channels": channels,
                "augment": options.augment,
                "fingerprint": fingerprint.hexdigest(),
            },
            objective=Objective.classification(classes).fitted(torch.tensor(train.labels)),
            train=train,
            val=val,
            test=test,
            collate=default_collate,
            augment=AUGMENTATIONS[options.augment],
            test_chunks=(
                _chunk([pictures[row] for row in rows], [store[row] for row in rows], channels)
                for rows in _batched(split.test, _TEST_CHUNK)
            ),
            bad_rows=[
                BadRow(str(options.data / name) if options.data else name, reason)
                for name, reason in sorted(left_out.items())
            ],
        )

    def recipe(self, data: TrainingData, model: str | None, /) -> Recipe:
        """The defaults of the named model, or of the feature-map classifier."""
        return choose_recipe(data, model)

    def forward(self, model: Any, inputs: Tensor, /) -> Tensor:
        """The logits of a batch of images."""
        logits: Tensor = model(inputs)
        return logits

    def read_inputs(
        self, options: PredictOptions, description: Mapping[str, Any], batch_size: int, /
    ) -> Iterator[Chunk]:
        """Every image at or under a path, or the test part of an npz file or a named data set."""
        found: Iterable[Picture]
        if options.data is None:
            found = options.named(("test",))
        elif is_archive(options.data):
            found = archived_pictures(options.data, ("test",))
        else:
            found = find_pictures(options.data)
        for pictures in _batched(found, batch_size):
            decoded = decode_all([picture.open for picture in pictures], description["image_size"])
            yield _chunk(pictures, decoded, description["channels"])


def _classes(pictures: Sequence[Picture], store: Store) -> list[str]:
    """The classes that have a sound training image, with 2 before 10."""
    names = {pictures[row].label or "" for row in store.digests if pictures[row].part == "train"}
    if len(names) < 2:
        problems = [f"{pictures[row].name} {reason}" for row, reason in store.errors.items()]
        unread = f" ({len(problems)} cannot be used: {problems[0]})" if problems else ""
        raise UserError(
            f"the training images have only the classes {sorted(names)}{unread}; give at least "
            "two, each in a folder of its own"
        )
    return sorted(names, key=lambda name: (re.sub("[0-9]+", lambda n: n[0].zfill(20), name), name))


def _announce(store: Store, size: int, channels: int) -> None:
    _log.info("Reading images as %d x %d, in %s", size, size, "grey" if channels == 1 else "colour")
    if store.rereads:
        _log.info(
            "%d images exceed --cache-mb and are decoded each epoch; --workers speeds that up",
            store.rereads,
        )


def _batched(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def _chunk(pictures: Sequence[Picture], decoded: Sequence[Pixels | str], channels: int) -> Chunk:
    images = [as_input(pixels, channels) for pixels in decoded if not isinstance(pixels, str)]
    return Chunk(
        columns=["path"] if pictures[0].label is None else ["path", "label"],
        rows=[[one.name] if one.label is None else [one.name, one.label] for one in pictures],
        inputs=torch.stack(images) if images else None,
        errors={row: reason for row, reason in enumerate(decoded) if isinstance(reason, str)},
    )

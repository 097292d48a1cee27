"""Decoded pictures, of which only as many stay in memory as a budget allows."""

import hashlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from tqdm import tqdm

from silva_presets_vision.train.decoding import Pixels, as_input, decode_all
from silva_presets_vision.train.sources import Picture
from silva_train import UserError

_AT_A_TIME = 64


class Store:
    """Decodes every picture once, to find the bad ones, and keeps those that fit.

    Attributes:
        errors: Why a picture cannot be used, by its position.
        digests: A fingerprint of each usable picture's pixels, which its copies share.
        coloured: The positions of the pictures that are not grey.
    """

    def __init__(self, pictures: Sequence[Picture], size: int, budget_bytes: int) -> None:
        self._pictures, self._size = pictures, size
        self._kept: dict[int, Pixels] = {}
        self.errors: dict[int, str] = {}
        self.digests: dict[int, bytes] = {}
        self.coloured: set[int] = set()
        interval = 0.2 if sys.stderr.isatty() else 10
        with tqdm(
            total=len(pictures), desc="reading", unit=" images", delay=2, mininterval=interval
        ) as bar:
            for start in range(0, len(pictures), _AT_A_TIME):
                openers = [picture.open for picture in pictures[start : start + _AT_A_TIME]]
                for row, pixels in enumerate(decode_all(openers, size), start):
                    if isinstance(pixels, str):
                        self.errors[row] = pixels
                        continue
                    self.digests[row] = hashlib.blake2b(pixels.tobytes(), digest_size=16).digest()
                    if len(pixels) > 1:
                        self.coloured.add(row)
                    if pixels.nbytes <= budget_bytes:
                        self._kept[row], budget_bytes = pixels, budget_bytes - pixels.nbytes
                bar.update(len(openers))

    @property
    def rereads(self) -> int:
        """How many pictures did not fit, and are decoded each time that they are needed."""
        return len(self.digests) - len(self._kept)

    def __getitem__(self, row: int) -> Pixels:
        if row in self._kept:
            return self._kept[row]
        picture = self._pictures[row]
        (pixels,) = decode_all([picture.open], self._size)
        if isinstance(pixels, str):
            raise UserError(f"{picture.name} was sound at first, but now {pixels}; restore it")
        return pixels


@dataclass(frozen=True)
class LabelledImages:
    """Some rows of a store, as a data set of (image, class index)."""

    store: Store
    rows: Sequence[int]
    labels: Sequence[int]
    channels: int

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        image = as_input(self.store[self.rows[index]], self.channels)
        return image, torch.tensor(self.labels[index])

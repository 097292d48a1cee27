"""Finding the pictures in a folder, and their classes and sets from its layout."""

import dataclasses
import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from silva_presets_vision.train.decoding import is_picture, open_file
from silva_presets_vision.train.sources import Part, Picture
from silva_train import UserError

_PARTS: dict[str, Part] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SYSTEM_NAMES = frozenset({"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"})
_LAYOUT = "put each class in a folder of its own, such as cats/ and dogs/"

_log = logging.getLogger("silva_train")

# A picture, with the folders between the level in hand and its file.
_Placed = tuple[list[str], Picture]


def find_pictures(root: Path) -> Iterator[Picture]:
    """Every picture at or under ``root``, in a fixed order and without labels."""
    if not root.exists():
        raise UserError(f"{root} does not exist; name a folder of images")
    found, strays, example = 0, 0, None
    for path in _files(root, frozenset()) if root.is_dir() else [root]:
        if is_picture(path):
            found += 1
            name = path.name if path == root else path.relative_to(root).as_posix()
            yield Picture(name, partial(open_file, path))
        else:
            strays, example = strays + 1, example or path
    if not found:
        raise UserError(
            f"{root} holds no image; name a folder of files such as PNG or JPEG, and unpack any "
            "archive first"
        )
    if strays:
        _log.info("Passed over %d file(s) that are not images, such as %s", strays, example)


def labelled_pictures(root: Path) -> list[Picture]:
    """The pictures of a folder per class, or of train, val and test folders laid out so.

    A picture that is in no class's folder has no label.
    """
    placed = [(picture.name.split("/")[:-1], picture) for picture in find_pictures(root)]
    placed = _unwrapped(placed)
    by_folder: dict[str, list[_Placed]] = defaultdict(list)
    for folders, picture in placed:
        by_folder[folders[0] if folders else ""].append((folders[1:], picture))
    named = {folder: part for folder in by_folder if (part := _part_of(folder))}
    if not _is_divided(root, by_folder, named):
        return _with_classes(root, placed)

    pictures = []
    for folder, members in by_folder.items():
        if folder not in named:
            pictures += [picture for _, picture in members]
            continue
        for folders, picture in members:
            # An archive often unpacks as train/train/CLASS.
            folders = folders[1:] if len(folders) > 1 and folders[0] == folder else folders
            pictures.append(dataclasses.replace(_labelled(folders, picture), part=named[folder]))
    return _spelt_as_in_training(pictures)


def _files(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in ancestors:
        return
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise UserError(f"cannot read the folder {folder}: {error.strerror}") from None
    for name in names:
        if not name.startswith(".") and name.casefold() not in _SYSTEM_NAMES:
            path = folder / name
            yield from _files(path, ancestors | {real}) if os.path.isdir(path) else [path]


def _unwrapped(placed: list[_Placed]) -> list[_Placed]:
    """Step into a folder that is alone at its level and holds others, as archives unpack."""
    while len({folders[0] for folders, _ in placed if folders}) == 1 and any(
        len(folders) > 1 for folders, _ in placed
    ):
        placed = [(folders[1:], picture) for folders, picture in placed]
    return placed


def _part_of(folder: str) -> Part | None:
    parts = {_PARTS[word] for word in re.findall("[a-z]+", folder.casefold()) if word in _PARTS}
    return parts.pop() if len(parts) == 1 else None


def _is_divided(root: Path, by_folder: dict[str, list[_Placed]], named: dict[str, Part]) -> bool:
    """Whether the top folders are sets; train may also be a class, beside bus and car."""
    training = [folder for folder, part in named.items() if part == "train"]
    inside = {tuple(folders[:1]) for folder in training for folders, _ in by_folder[folder]}
    if len(set(named.values())) < 2:
        if len(inside) > 1 and () not in inside and training[0].casefold() in _PARTS:
            raise UserError(
                f"{training[0]} in {root} holds only folders, but has no val or test beside it. "
                "If those are the classes, name that folder itself; if it is a class, rename it"
            )
        return False
    if any(inside):
        return True
    if all(folder in named for folder in by_folder if folder):
        missing = f"{training[0]} holds no class folders" if training else "none is for training"
        raise UserError(
            f"the folders {', '.join(named)} in {root} look like sets, but {missing}; lay them "
            "out as train/CLASS/, val/CLASS/ and test/CLASS/"
        )
    return False


def _with_classes(root: Path, placed: list[_Placed]) -> list[Picture]:
    if not any(folders for folders, _ in placed):
        raise UserError(f"the images in {root} have no classes; {_LAYOUT}")
    # CLASS/train and CLASS/test divide the data as surely as train/CLASS does.
    parts = [
        _PARTS.get(folders[1].casefold()) if len(folders) > 1 else None for folders, _ in placed
    ]
    pictures = [_labelled(folders, picture) for folders, picture in placed]
    if "train" not in parts or not {"val", "test"} & set(parts):
        return pictures
    return [
        dataclasses.replace(picture, part=part or "train")
        for picture, part in zip(pictures, parts, strict=True)
    ]


def _labelled(folders: list[str], picture: Picture) -> Picture:
    label = unicodedata.normalize("NFC", folders[0].strip() or folders[0]) if folders else None
    return dataclasses.replace(picture, label=label)


def _spelt_as_in_training(pictures: list[Picture]) -> list[Picture]:
    """Read ``test/Cat`` as ``train/cat``, unless training tells the two apart."""
    spellings = defaultdict(set)
    for picture in pictures:
        if picture.label and picture.part == "train":
            spellings[picture.label.casefold()].add(picture.label)
    only = {folded: names.pop() for folded, names in spellings.items() if len(names) == 1}
    return [
        dataclasses.replace(picture, label=only.get(picture.label.casefold(), picture.label))
        if picture.label
        else picture
        for picture in pictures
    ]

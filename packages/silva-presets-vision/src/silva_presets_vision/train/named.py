"""The torchvision data sets that can be asked for by name."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from PIL import Image
from torchvision import datasets
from torchvision.datasets.utils import extract_archive

from silva_presets_vision.train.sources import Part, Picture
from silva_train import UserError, candidates

_BY_FLAG: dict[Part, dict[str, Any]] = {"train": {"train": True}, "test": {"train": False}}
_BY_SPLIT: dict[Part, dict[str, Any]] = {"train": {"split": "train"}, "test": {"split": "test"}}
# For each set, the arguments that select its parts.
DATASETS = {
    **dict.fromkeys(("MNIST", "FashionMNIST", "KMNIST", "USPS", "CIFAR10", "CIFAR100"), _BY_FLAG),
    **dict.fromkeys(("SVHN", "STL10"), _BY_SPLIT),
}


def named_pictures(name: str, root: Path, download: bool, parts: tuple[Part, ...]) -> list[Picture]:
    """The pictures of some of a data set's official parts."""
    spellings = {known.casefold(): known for known in DATASETS}
    known = spellings.get("".join(filter(str.isalnum, name.casefold())))
    if known is None:
        raise UserError(f"there is no data set {name!r}; {candidates(name, DATASETS)}")
    pictures = []
    for part in parts:
        dataset = _load(known, root, download, DATASETS[known][part])
        classes = getattr(dataset, "classes", None)
        targets = dataset.targets if hasattr(dataset, "targets") else dataset.labels
        for index, target in enumerate(map(int, targets)):
            label = classes[target] if classes else str(target)
            pictures.append(Picture(f"{part}/{index}", partial(_item, dataset, index), label, part))
    return pictures


def _load(name: str, root: Path, download: bool, part: dict[str, Any]) -> Any:
    loader, raw = getattr(datasets, name), root / name / "raw"
    packed = [] if download else list(raw.glob("*-ubyte.gz"))
    try:
        if all(path.with_suffix("").exists() for path in packed):
            return loader(root, download=download, **part)
        # The MNIST family is published packed, and is read into memory whole.
        with tempfile.TemporaryDirectory() as scratch:
            unpacked = Path(scratch, name, "raw")
            unpacked.mkdir(parents=True)
            for path in packed:
                extract_archive(path, unpacked)
            return loader(scratch, **part)
    except ModuleNotFoundError as error:
        raise UserError(f"{name} needs the module {error.name}; install it with pip") from None
    # Missing, cut-off and foreign files each fail in their own way inside torchvision.
    except Exception as error:
        cause = " ".join(str(error).split()).partition(". You can use")[0]
        remedy = "check the connection" if download else "check --root, or add --download"
        raise UserError(f"cannot read {name} from {root} ({cause}); {remedy}") from None


def _item(dataset: Any, index: int) -> Image.Image:
    image: Image.Image = dataset[index][0]
    return image

import csv
import gzip
import struct

import numpy as np
import pytest

from silva_presets_vision.train import ImageTask
from silva_train import UserError, predict, train
from silva_train.options import build_options

IMAGES = np.random.default_rng(0).integers(0, 256, (46, 8, 8, 3), dtype=np.uint8)
LABELS = np.arange(46) % 2
ARRAYS = {
    "x_train": IMAGES[:40],
    "y_train": LABELS[:40],
    "x_test": IMAGES[40:],
    "y_test": LABELS[40:],
    "classes": np.array(["owl", "cat"]),
}


@pytest.fixture
def save(tmp_path):
    def write(**changes):
        arrays = {name: one for name, one in (ARRAYS | changes).items() if one is not None}
        np.savez(tmp_path / "set.npz", **arrays)
        return tmp_path / "set.npz"

    return write


def read(**options):
    return ImageTask().read(build_options(ImageTask.train_options, options, "images"), 0)


def column(path, name):
    with path.open(encoding="utf-8-sig") as file:
        return [row[name] for row in csv.DictReader(file)]


@pytest.mark.parametrize(
    "labels", [LABELS[40:], LABELS[40:, None], LABELS[40:] * 1.0, ARRAYS["classes"][LABELS[40:]]]
)
def test_pixels_and_classes_arrive(save, labels):
    data = read(data=save(y_test=labels))
    assert (len(data.train), len(data.val), len(data.test)) == (36, 4, 6)
    for row, (image, label) in enumerate(data.test[index] for index in range(6)):
        assert (255 * image.permute(1, 2, 0)).round().tolist() == IMAGES[40 + row].tolist()
        assert data.objective.targets[0].classes[label] == ["owl", "cat"][row % 2]


def test_a_plain_model_trains_and_predicts(save, tmp_path):
    run = train("images", tmp_path / "run", {"data": save(), "model": "plain", "epochs": 1})
    predict(run, tmp_path / "new.csv", {"data": save(y_test=None)})
    for name in ("path", "probability_cat"):
        assert column(tmp_path / "new.csv", name) == column(run.path / "test_predictions.csv", name)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x_train": None}, "no array 'x_train'"),
        ({"y_test": None}, "no array 'y_test'"),
        ({"x_train": IMAGES[:40] / 255}, "must be uint8"),
        ({"x_train": IMAGES[:40].transpose(0, 3, 1, 2)}, "channels last"),
        ({"y_train": LABELS[:39]}, "has 40 samples"),
        ({"y_train": np.eye(2)[LABELS[:40]]}, "one class for each image"),
        ({"y_train": LABELS[:40] + 1}, "holds the class 2"),
    ],
)
def test_faults_are_named(save, changes, message):
    with pytest.raises(UserError, match=message):
        read(data=save(**changes))


def test_packed_mnist_is_read_where_it_lies(tmp_path):
    raw = tmp_path / "MNIST" / "raw"
    raw.mkdir(parents=True)
    for part, rows in (("train", slice(40)), ("t10k", slice(40, None))):
        for name, array in (("images-idx3", IMAGES[rows, ..., 0]), ("labels-idx1", LABELS[rows])):
            header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
            content = gzip.compress(header + array.astype(np.uint8).tobytes())
            (raw / f"{part}-{name}-ubyte.gz").write_bytes(content)
    image, _ = read(dataset="MNIST", root=tmp_path).test[0]
    assert (255 * image[0]).round().tolist() == IMAGES[40, ..., 0].tolist()
    assert len(list(raw.iterdir())) == 4

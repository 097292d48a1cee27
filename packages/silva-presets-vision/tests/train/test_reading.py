import os
import pickle
import shutil
import struct
from collections import Counter

import pytest
import torch
from torchvision import datasets

from silva_presets_vision.train import ImageTask
from silva_train import UserError

TASK = ImageTask()


def read(folder=None, seed=0, **options):
    return TASK.read(TASK.train_options(folder, **options), seed)


def sizes(data):
    return [len(part) for part in (data.train, data.val, data.test)]


def classes(data):
    return data.objective.targets[0].classes


def contents(samples):
    return [(image.numpy().tobytes(), int(label)) for image, label in samples]


def bad(data, root):
    return {os.path.relpath(row.where, root).replace(os.sep, "/") for row in data.bad_rows}


@pytest.fixture
def lay_out(tmp_path, draw):
    def run(*folders, count=5):
        for folder in folders:
            draw(tmp_path / folder, count)
        return tmp_path

    return run


def test_the_split_is_stratified_and_seeded(tmp_path, draw):
    for name, count in {"10": 40, "9": 20, "007": 10}.items():
        draw(tmp_path / name, count)
    data = read(tmp_path)
    assert classes(data) == ("007", "9", "10")
    assert data.objective.targets[0].counts == (8, 16, 32)
    assert Counter(label for _, label in contents(data.test)) == {0: 1, 1: 2, 2: 4}
    assert len({*contents(data.train), *contents(data.val), *contents(data.test)}) == 70
    assert contents(data.test) == contents(read(tmp_path).test) != contents(read(tmp_path, 1).test)


def test_clutter_changes_nothing_and_bad_images_are_listed(lay_out, draw):
    root = lay_out("cat", "dog")
    clean = read(root)
    for folder in (".git", "__MACOSX/cat", "cat/.ipynb_checkpoints"):
        draw(root / folder, 1)
    (root / "empty").mkdir()
    for name in ("notes.txt", "cat/Thumbs.db", "cat/._00.png", "dog/LICENSE", "dog/01.xml"):
        (root / name).write_text("text")
    for name in ("cat/00 broken.PNG", "dog/phone.HEIC"):
        (root / name).write_text("text")
    shutil.copy(root / "cat/00.png", root / "loose.png")
    (root / "dog/04.png").rename(root / "dog/04")
    if os.name != "nt":
        (root / "cat/loop").symlink_to(root)
    data = read(root)
    assert (classes(data), contents(data.train)) == (classes(clean), contents(clean.train))
    assert bad(data, root) == {"cat/00 broken.PNG", "dog/phone.HEIC", "loose.png"}


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (["a/x", "a/y", "b/x", "b/z"], [16, 2, 2]),
        (["data/photos/a", "data/photos/b"], [8, 1, 1]),
        (["train/a", "train/b"], [8, 1, 1]),
        (["Train/a", "Train/b", "valid/a", "TEST/A", "TEST/b"], [10, 5, 10]),
        (["train/a", "train/b", "test/a"], [9, 1, 5]),
        (["train/a", "train/b", "val/a"], [10, 5, 0]),
        (["seg_train/seg_train/a", "seg_train/seg_train/b", "seg_test/seg_test/b"], [9, 1, 5]),
        (["a/train", "a/test", "b/train", "b/test"], [9, 1, 10]),
    ],
    ids=str,
)
def test_layouts(lay_out, folders, expected):
    data = read(lay_out(*folders))
    assert (classes(data), sizes(data), data.bad_rows) == (("a", "b"), expected, [])


def test_train_may_be_a_class_and_letter_case_may_matter(lay_out):
    root = lay_out("train", "bus", "a", "A", "test tube")
    assert set(classes(read(root))) == set(os.listdir(root))


def test_images_outside_the_training_classes_are_listed(lay_out):
    root = lay_out("train/a", "train/b", "test/a")
    data = read(lay_out("test/c", "test", "extra", count=1))
    assert bad(data, root) == {"test/c/00.png", "test/00.png", "extra/00.png"}
    assert sizes(data) == [9, 1, 5]


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ([], "holds no image"),
        (["."], "have no classes"),
        (["cats"], r"only the classes \['cats'\]"),
        (["train", "test"], "train holds no class folders"),
        (["val/a", "test/a"], "none is for training"),
        (["train/a", "train/b", "new"], "no val or test beside it"),
        (["a", "b"], "2 different images in 2 classes are too few"),
    ],
    ids=str,
)
def test_unusable_layouts(lay_out, folders, message):
    with pytest.raises(UserError, match=message):
        read(lay_out(*folders, count=1))


def test_copies_stay_in_one_set(lay_out):
    root = lay_out("a", "b", count=10)
    for path in list(root.rglob("*.png")):
        shutil.copy(path, path.with_name(f"copy of {path.name}"))
    data = read(root)
    assert sizes(data) == [32, 4, 4]
    assert sum(len(set(contents(part))) for part in (data.train, data.val, data.test)) == 20


def test_a_test_image_is_never_trained_on(lay_out, caplog):
    root = lay_out("train/a", "train/b", "val/a", "test/b")
    shutil.copy(root / "test/b/00.png", root / "train/b/leak.png")
    assert sizes(read(root)) == [10, 5, 5]
    assert "train/b/leak.png" in caplog.text


def test_nothing_but_copies_trains_with_a_warning(lay_out, caplog):
    root = lay_out("a", "b", count=1)
    for path in list(root.rglob("*.png")):
        for number in range(4):
            shutil.copy(path, path.with_name(f"copy {number}.png"))
    assert sizes(read(root)) == [8, 1, 1]
    assert "Only 2 of the 10 images differ" in caplog.text


def test_mixed_sizes_and_modes(tmp_path, draw):
    draw(tmp_path / "a", 6, size=(30, 14))
    draw(tmp_path / "b", 4, size=(200, 300), mode="CMYK", suffix=".JPG")
    assert {image.shape for image, _ in read(tmp_path).train} == {(3, 20, 20)}
    assert {image.shape for image, _ in read(tmp_path, image_size=9).train} == {(3, 9, 9)}


def test_images_beyond_the_cache_are_read_again_and_are_the_same(tmp_path, draw):
    for name in "ab":
        draw(tmp_path / name, 5, mode="RGB")
    whole, bounded = (read(tmp_path, image_size=256, cache_mb=mb).train for mb in (9, 1))
    assert len(pickle.dumps(bounded)) < 2**20 < len(pickle.dumps(whole))
    assert contents(pickle.loads(pickle.dumps(bounded))) == contents(whole)
    shutil.rmtree(tmp_path / "b")
    with pytest.raises(UserError, match=r"b/0\d.png was sound at first"):
        contents(bounded)


def write_digits(root):
    raw = root / "MNIST" / "raw"
    raw.mkdir(parents=True)
    for prefix, count in (("train", 40), ("t10k", 7)):
        pixels = torch.randint(256, (count * 784,)).tolist()
        header = struct.pack(">4I", 2051, count, 28, 28)
        (raw / f"{prefix}-images-idx3-ubyte").write_bytes(header + bytes(pixels))
        labels = bytes(row % 4 for row in range(count))
        (raw / f"{prefix}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, count) + labels)


def test_a_named_data_set_keeps_its_test_part(tmp_path, monkeypatch):
    with pytest.raises(UserError, match=r"cannot read MNIST .*add --download"):
        read(dataset="MNIST", root=tmp_path)
    monkeypatch.setattr(datasets.MNIST, "download", lambda _: None)
    write_digits(tmp_path)
    data = read(dataset="mnist", root=tmp_path, download=True)
    assert sizes(data) == [36, 4, 7]
    assert classes(data) == ("0 - zero", "1 - one", "2 - two", "3 - three")
    options = TASK.predict_options(dataset="MNIST", root=tmp_path)
    (chunk,) = TASK.read_inputs(options, data.description, 10)
    assert torch.equal(chunk.inputs[:, 0], datasets.MNIST(tmp_path, train=False).data / 255)
    assert chunk.rows[5] == ["test/5", "1 - one"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "name a folder of images"),
        ({"folder": ".", "dataset": "MNIST"}, "not both"),
        ({"dataset": "MNIST"}, "needs --root"),
        ({"dataset": "MINST", "root": "."}, "did you mean 'MNIST'"),
        ({"folder": ".", "download": True}, "go with --dataset"),
        ({"folder": ".", "image_size": 5000}, "--image-size is 5000"),
        ({"folder": ".", "cache_mb": -1}, "--cache-mb is -1"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(UserError, match=message):
        read(**options)

import csv
import re

import numpy as np
import pytest
import torch
from torch.testing import assert_close

pytest.importorskip("silva_train")

from silva_presets_graph.train.complex import ComplexTask
from silva_presets_graph.train.complex.task import PredictOptions, TrainOptions
from silva_train import UserError


@pytest.fixture
def arrays(ring):
    """Noisy flows round the ring's hole, one way or the other."""
    directions = torch.arange(60) % 2
    flows = (2 * directions[:, None] - 1) * ring.harmonic_basis(1).T + 0.1 * torch.randn(60, 16)
    labels = np.array(["left", "right"])[directions]
    return {
        **{f"B{rank}": ring.incidence(rank).to_dense().numpy() for rank in (1, 2)},
        "x_train": flows[:48].numpy(),
        "y_train": labels[:48],
        "x_test": flows[48:].numpy(),
        "y_test": labels[48:],
    }


@pytest.fixture
def save(tmp_path):
    def save(arrays, name="flows.npz"):
        np.savez(tmp_path / name, **{k: v for k, v in arrays.items() if v is not None})
        return tmp_path / name

    return save


def read(path, **options):
    return ComplexTask().read(TrainOptions(data=path, **options), 0)


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def signals(samples):
    return torch.stack([x for x, _ in samples])


@pytest.mark.parametrize("model", ["silva", "san"])
def test_train_predict_and_report(arrays, save, tmp_path, model):
    from silva_train.command.main import main

    run, out = tmp_path / "run", tmp_path / "out.csv"
    flags = ["--out", str(run), "--model", model, "--epochs", "10", "--lr", "0.03"]
    assert main(["train", "complex", str(save(arrays)), *flags]) == 0
    tested = rows(run / "test_predictions.csv")
    assert [row["prediction"] for row in tested] == arrays["y_test"].tolist()

    order, signs = np.arange(16)[::-1], np.where(np.arange(16) % 3, 1, -1)
    x = (arrays["x_test"] * signs)[:, order]
    x[4, 2] = np.nan
    moved = {
        "B1": (arrays["B1"] * signs)[:, order],
        "B2": (arrays["B2"].T * signs).T[order],
        "x": x,
    }
    assert main(["predict", str(run), str(save(moved, "new.npz")), "--out", str(out)]) == 0
    predicted = rows(out)
    assert predicted.pop(4)["error"] == "the signal is nan on simplex 2"
    for new, old in zip(predicted, tested[:4] + tested[5:], strict=True):
        assert new["sample"] == old["sample"]
        assert float(new["probability_left"]) == pytest.approx(
            float(old["probability_left"]), abs=1e-5
        )
    if model == "silva":
        assert main(["report", str(run)]) == 0
        assert "Spectral radius per layer" in (run / "report.html").read_text("utf-8")


def test_other_spellings_read_the_same(arrays, save, ring):
    expected = signals(read(save(arrays)).test)
    lists = {"edges": ring.simplices(1).numpy(), "triangles": ring.simplices(2).double().numpy()}
    for changed in (
        {name.swapcase(): array for name, array in arrays.items()},
        arrays | {"B1": None, "B2": None} | lists,
        arrays | {"x_test": -arrays["x_test"], "x_test_aligned": arrays["x_test"]},
        arrays | {"x_test": arrays["x_test"][..., None].astype(">f8")},
        arrays | {"y_test": arrays["y_test"][:, None].astype("S")},
    ):
        assert_close(signals(read(save(changed)).test), expected)


def test_the_split_follows_the_file(arrays, save):
    def sizes(changed):
        data = read(save(arrays | changed))
        return len(data.train), len(data.val), len(data.test)

    assert sizes({}) == (38, 10, 12)
    assert sizes({"x_test": None}) == (34, 7, 7)
    assert sizes({"x_val": arrays["x_test"][:5], "y_val": arrays["y_test"][:5]}) == (48, 5, 12)


def test_test_signals_leave_the_encoding_alone(arrays, save):
    changed = arrays | {"x_test": 50 * arrays["x_test"][::-1]}
    assert read(save(changed)).description == read(save(arrays)).description


def test_bad_samples_are_listed_and_no_label_shifts(arrays, save):
    values = np.stack([arrays["x_train"][:, 0], arrays["x_train"][:, 1]], axis=1)
    arrays["x_train"][7, 3], values[9, 1] = np.inf, np.nan
    data = read(save(arrays | {"x_test": None, "y_train": values}))
    assert [(bad.where[-10:], bad.reason) for bad in data.bad_rows] == [
        ("x_train[7]", "the signal is inf on simplex 3")
    ]
    assert len(data.train) + len(data.val) + len(data.test) == 47
    for x, labels in data.train:
        assert abs(x[0, 0] * data.description["scales"][0] - labels[0]) < 1e-5


def test_vertex_signals_are_not_oriented(arrays, save):
    data = read(save(arrays | {"x_train": 5 + arrays["x_train"][:, :8], "x_test": None}))
    recipe = ComplexTask().recipe(data, None)
    assert (recipe.sizes["rank"], recipe.options["weighting"]) == (0, "mask")
    assert signals(data.train)[..., 0].mean().abs() < 1e-4


def test_bad_files_are_named(arrays, save, tmp_path, monkeypatch):
    edges = np.array([[0, 1], [1, 2]])
    for changed, message in [
        ({"x_train": None}, "no array 'x_train' or 'x'"),
        ({"y_test": None}, "no array 'y_test'"),
        ({"B1": None, "B2": None}, "has no complex"),
        ({"B1": None}, "has B2 but no B1"),
        ({"B2": abs(arrays["B2"])}, "B1 @ B2 is not zero"),
        ({"B1": None, "B2": None, "edges": edges, "triangles": [[0, 1, 2]]}, "edges has 2 rows"),
        ({"B1": None, "B2": None, "edges": edges + 0.5}, "whole vertex numbers"),
        ({"B1": np.array(None)}, "cannot read B1"),
        ({"x_train": arrays["x_train"].T}, "y_train has shape (48,), but x_train has 16 samples"),
        ({"x_train": arrays["x_train"].astype(str)}, "must hold real numbers"),
        ({"x_test": arrays["x_test"][:, 1:]}, "only the number of samples may differ"),
        ({"x_train": arrays["x_train"][:, 1:], "x_test": None}, "has [8, 16, 8] simplices"),
        ({"y_train": arrays["x_train"], "x_test": None}, "a label for every simplex"),
    ]:
        with pytest.raises(UserError, match=re.escape(message)):
            read(save(arrays | changed))
    path = save(arrays)
    with pytest.raises(UserError, match="does not fit --rank 2"):
        read(path, rank=2)
    with pytest.raises(UserError, match="both trained on and tested"):
        read(path, test_signals="x_train")
    monkeypatch.setattr("silva_train.data.arrays.MAX_BYTES", 1000)
    with pytest.raises(UserError, match="above the limit"):
        read(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(UserError, match="not an npz file, or is cut short"):
        read(path)
    with pytest.raises(UserError, match="cannot read"):
        read(tmp_path / "absent.npz")


def test_predicting_refuses_another_complex(arrays, save):
    description = read(save(arrays)).description
    for changed, message in [
        ({"B2": arrays["B2"][:, 1:]}, "is in only one of"),
        ({"x_test": arrays["x_test"][:, 1:]}, "has 15 simplices"),
    ]:
        with pytest.raises(UserError, match=message):
            ComplexTask().read_inputs(PredictOptions(data=save(arrays | changed)), description, 8)

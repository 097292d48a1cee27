import csv
import json
import subprocess
import sys

import pytest
from rdkit import Chem
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

from silva_presets_molecular.train.task import MoleculeTask, PredictOptions, TrainOptions
from silva_train import UserError
from silva_train.command.main import main

RINGS = ["C1CC1", "C1CCC1", "C1CCCC1", "c1ccccc1", "c1ccncc1", "C1CCOC1", "c1ccsc1", "C1CNCC1"]
SMILES = [head + "C" * tail + ring for ring in RINGS for head in "CO" for tail in range(4)]
SMILES += ["C", "[Na+].[Cl-]", "[U]"]


def write(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def rows_of(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def size(smiles):
    return 1000 + 10 * Chem.MolFromSmiles(smiles).GetNumAtoms()


def silva(*arguments):
    assert main([str(each) for each in arguments]) == 0


def read(tmp_path, rows, header=("smiles", "y"), **options):
    path = write(tmp_path / "data.csv", header, rows)
    return MoleculeTask().read(TrainOptions(data=path, **{"target": ("y",)} | options), 0)


def labels_of(data):
    return [[int(label) for _, label in part] for part in (data.train, data.val, data.test)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("molecules")
    rows = [(s, size(s), "" if i % 5 == 0 else "ny"[s[0] == "O"]) for i, s in enumerate(SMILES)]
    data = write(folder / "data.csv", ["Molecule", "size", "alcohol"], rows)
    flags = "--smiles molecule --target size alcohol --epochs 15 --hidden-dim 16 --num-layers 1"
    flags += " --dropout 0"
    silva("train", "molecules", data, *flags.split(), "--lr", 0.01, "--out", folder / "run")
    return folder / "run"


def test_numbers_and_masked_classes_are_learnt_in_the_users_units(run):
    rows = rows_of(run / "test_predictions.csv")
    assert len(rows) == 7
    errors = [abs(float(row["prediction_size"]) - size(row["Molecule"])) for row in rows]
    assert sum(errors) / 7 < 8
    assert all(row["prediction_alcohol"] == "ny"[row["Molecule"][0] == "O"] for row in rows)
    assert all(float(row["residual"]) <= 1e-3 for row in rows)


def test_a_new_process_reproduces_the_test_predictions(run, tmp_path):
    command = ["predict", run, run.parent / "data.csv", "--out", tmp_path / "new.csv"]
    subprocess.run([sys.executable, "-m", "silva_train", *command], check=True)
    again = {row["Molecule"]: row for row in rows_of(tmp_path / "new.csv")}
    assert list(again) == SMILES
    for row in rows_of(run / "test_predictions.csv"):
        for column in ("prediction_size", "probability_alcohol_y"):
            assert float(again[row["Molecule"]][column]) == pytest.approx(float(row[column]), 1e-5)


def test_every_format_predicts_alike_and_keeps_bad_rows_in_place(run, tmp_path):
    smiles = ["C1CC", "C(C", "OCC1CC1", "[Xe]", "CC(=O)[O-].[K+]"]
    write(tmp_path / "a.csv", ["SMILES"], zip(smiles))
    (tmp_path / "a.smi").write_text("\n".join(smiles))
    blocks = [Chem.MolToMolBlock(Chem.MolFromSmiles(each)) for each in smiles[2:]]
    (tmp_path / "a.sdf").write_text("$$$$\n".join(["bad\n", "worse\nM  END\n", *blocks]))
    found = []
    for name in ("a.csv", "a.smi", "a.sdf"):
        silva("predict", run, tmp_path / name, "--batch-size", 2, "--out", tmp_path / "out.csv")
        rows = rows_of(tmp_path / "out.csv")
        assert [bool(row["error"]) for row in rows] == [True, True, False, False, False]
        assert [row["prediction_size"] for row in rows[:2]] == ["", ""]
        found.append([float(row["prediction_size"]) for row in rows[2:]])
    assert found[1:] == [pytest.approx(found[0])] * 2


@pytest.mark.parametrize("name", ["a.csv", "a.smi"])
def test_prediction_reads_no_further_than_it_must(run, tmp_path, name):
    (tmp_path / name).write_bytes(b"smiles\n" + b"CCO\n" * 50_000 + b"\xff")
    description = json.loads((run / "run.json").read_text())["description"]
    chunks = MoleculeTask().read_inputs(PredictOptions(tmp_path / name), description, 4)
    assert next(chunks).inputs.num_graphs == 4


def test_the_report_looks_inside_the_field(run):
    silva("report", run)
    assert "Spectral radius per layer" in (run / "report.html").read_text()


def test_the_papers_preset_is_a_flag_away(run, tmp_path):
    flags = "--smiles molecule --target size --model paper --hidden-dim 8 --epochs 1 --max-iter 3"
    silva("train", "molecules", run.parent / "data.csv", *flags.split(), "--out", tmp_path / "run")
    assert all(row["prediction"] for row in rows_of(tmp_path / "run/test_predictions.csv"))


def test_bad_rows_are_named_and_shift_no_label(tmp_path):
    rows = [(smiles, size(smiles)) for smiles in SMILES]
    rows[3:3] = [("C1CC", 1), ("", 2), ("CCO", "high"), ("CCN", ""), ("C(", "")]
    data = read(tmp_path, rows)
    assert [bad.where.split()[-1] for bad in data.bad_rows] == ["5", "6", "7", "9"]
    assert "'C1CC'" in data.bad_rows[0].reason
    samples = [*data.train, *data.val, *data.test]
    assert len(samples) == len(SMILES)
    assert all(label == 1000 + 10 * graph.num_nodes for graph, label in samples)


def test_a_molecule_written_twice_stays_in_one_set(tmp_path):
    twice = [(s, i) for i, each in enumerate(SMILES) for s in (each, Chem.CanonSmiles(each))]
    parts = labels_of(read(tmp_path, twice, objective="regression"))
    assert [len(part) for part in parts] == [106, 14, 14]
    assert sum(len(set(part)) for part in parts) == len(SMILES)


def test_no_scaffold_is_in_two_sets(tmp_path):
    rows = [(smiles, index) for index, smiles in enumerate(SMILES)]
    parts = labels_of(read(tmp_path, rows, split="scaffold", fractions=(0.6, 0.2, 0.2)))
    scaffolds = [{MurckoScaffoldSmiles(SMILES[index]) for index in part} for part in parts]
    assert sum(map(len, scaffolds)) == len(RINGS) + 1
    assert all(parts)
    assert sum(map(len, parts)) == len(SMILES)


def test_a_supplied_split_is_followed(tmp_path):
    names = ["train", "Test", "val", "tset", "train"]
    rows = [(SMILES[index], index, name) for index, name in enumerate(names)]
    data = read(tmp_path, rows, ("smiles", "y", "set"), split_column="set")
    assert labels_of(data) == [[0, 4], [2], [1]]
    assert "'tset'" in data.bad_rows[0].reason


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": ("z",)}, "no column 'z'"),
        ({"target": ("SMILES",)}, "holds the molecules"),
        ({"smiles": "name"}, "no row is usable.*line 2.*'methane'"),
        ({"split": "scaffold", "split_column": "y"}, "drop --split"),
        ({"walk_steps": -1}, "walk_steps=-1"),
    ],
)
def test_mistakes_are_named(tmp_path, options, message):
    rows = [("C", 0.5, "methane"), ("CC", 1.5, "ethane")]
    with pytest.raises(UserError, match=message):
        read(tmp_path, rows, ("smiles", "y", "name"), **options)

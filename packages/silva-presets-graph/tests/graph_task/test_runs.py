import csv
import random
import subprocess
import sys

import pytest
import torch

import silva_train
from silva_presets_graph import SILVAGraphPresetNetwork
from silva_presets_graph.train.graph import GraphTask
from silva_presets_graph.train.graph.probes import classes_are_communities
from silva_train import UserError

SMALL = {"hidden_dim": 8, "epochs": 2}


def rows_of(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def shuffled(rows):
    """The rows in another order, and the columns reversed."""
    return [row[::-1] for row in (rows[0], *random.Random(0).sample(rows[1:], len(rows) - 1))]


def assert_reproduces(run, path, keys, column):
    predicted = {tuple(row[key] for key in keys): row for row in rows_of(path)}
    tested = rows_of(run.path / "test_predictions.csv")
    assert tested
    for row in tested:
        again = predicted[tuple(row[key] for key in keys)]
        assert float(again[column]) == pytest.approx(float(row[column]), rel=1e-5)


def test_a_new_process_reproduces_the_test_predictions(tmp_path, save, villages):
    options = save(**villages) | SMALL | {"target": "label", "known_labels": True}
    run = silva_train.train("graph", tmp_path / "run", options)
    nodes = shuffled([row[:3] for row in villages["nodes"]])
    paths = save(nodes=nodes, edges=shuffled(villages["edges"]))
    flags = [f"--{name}={path}" for name, path in (paths | {"out": tmp_path / "out.csv"}).items()]
    subprocess.run([sys.executable, "-m", "silva_train", "predict", run.path, *flags], check=True)
    assert [row["id"] for row in rows_of(tmp_path / "out.csv")] == [row[2] for row in nodes[1:]]
    assert_reproduces(run, tmp_path / "out.csv", ["id"], "probability_a")


def test_new_nodes_unseen_categories_and_bad_rows(tmp_path, save, villages, caplog):
    options = save(**villages) | SMALL | {"target": "label", "model": "diffusion"}
    run = silva_train.train("graph", tmp_path / "run", options)
    villages["nodes"] += [["new", "", "pilot"], ["odd", "young", "cook"], ["", 3, "cook"]]
    villages["edges"] += [["new", "007"], ["odd", "new"]]
    assert silva_train.predict(run.path, tmp_path / "out.csv", save(**villages)) == (33, 2)
    new, odd, blank = rows_of(tmp_path / "out.csv")[-3:]
    assert (new["prediction"] in "ab", new["error"], odd["prediction"]) == (True, "", "")
    assert "'young'" in odd["error"]
    assert "id is blank" in blank["error"]
    assert "'pilot'" in caplog.text
    without_age = save(nodes=[row[::2] for row in villages["nodes"]], edges=villages["edges"])
    with pytest.raises(UserError, match="no column 'age'"):
        silva_train.predict(run.path, tmp_path / "out.csv", without_age)


def test_a_graph_without_features_is_learnt_and_no_other_passes_for_it(tmp_path, save, villages):
    tables = villages | {"nodes": [[row[0], *row[3:]] for row in villages["nodes"]]}
    options = save(**tables) | {"target": "label", "num_layers": 1, "epochs": 20}
    run = silva_train.train("graph", tmp_path / "run", options)
    assert run.metrics["test"]["accuracy"] == 1
    ids = [row[0] for row in tables["nodes"][1:]]
    other = save(**tables | {"edges": [["a", "b"], *zip(ids, ids[7:], strict=False)]})
    with pytest.raises(UserError, match="--no-known-labels"):
        silva_train.predict(run.path, tmp_path / "out.csv", other)


def test_whole_graph_regression_with_features_of_graphs(tmp_path, save, shapes):
    numbered = enumerate(shapes["graphs"][1:])
    shapes["graphs"] = [["graph", "shape", "mass"], *([*row, 500.5 + n % 5] for n, row in numbered)]
    run = silva_train.train("graph", tmp_path / "run", save(**shapes) | SMALL | {"target": "mass"})
    assert run.manifest["description"]["graph_features"] == {"shape": ["cycle", "path"]}
    shapes["graphs"].append(["empty", "path", ""])
    paths = save(**{name: shuffled(rows) for name, rows in shapes.items()})
    assert silva_train.predict(run.path, tmp_path / "out.csv", paths, batch_size=4) == (31, 1)
    assert_reproduces(run, tmp_path / "out.csv", ["graph"], "prediction")
    assert all(495 < float(row["prediction"] or 500) < 510 for row in rows_of(tmp_path / "out.csv"))


def test_nodes_of_many_graphs_with_the_papers_preset(tmp_path, save, shapes):
    nodes = [["graph", "id", "x", "y"], *([g, n, n * 0.5, n % 2] for g, n in shapes["nodes"][1:])]
    tables = {"nodes": nodes, "edges": shapes["edges"]}
    preset = {"model": "paper", "graph_mode": "mean", "stack_alphas": [0.3], "max_iter": 4}
    options = save(**tables) | SMALL | preset | {"target": "y"}
    run = silva_train.train("graph", tmp_path / "run", options)
    model = silva_train.load(run.path)
    assert isinstance(model, SILVAGraphPresetNetwork)
    assert [(one.config.alpha, one.config.max_iter) for one in model.layers] == [(0.3, 4)]
    for given in (tables, {name: shuffled(rows) for name, rows in tables.items()}):
        silva_train.predict(run.path, tmp_path / "out.csv", save(**given), batch_size=4)
        assert_reproduces(run, tmp_path / "out.csv", ["graph", "id"], "probability_1")


def test_a_named_set_is_predicted_again(tmp_path):
    options = SMALL | {"dataset": "CLUSTER", "graph_count": 12, "num_layers": 1, "precision": "64"}
    run = silva_train.train("graph", tmp_path / "run", options)
    silva_train.predict(run.path, tmp_path / "out.csv", {"dataset": "cluster"})
    assert_reproduces(run, tmp_path / "out.csv", ["node"], "probability_0")


@pytest.mark.parametrize(("alike", "model"), [(True, "diffusion"), (False, "message")])
def test_the_default_model_follows_the_graph(save, read, alike, model):
    torch.manual_seed(0)
    classes = torch.arange(200) % 2
    x = torch.randn(200, 4) + 0.6 * classes[:, None]
    ends = 2 * torch.randint(100, (3, 200)) + (classes if alike else 1 - classes)
    nodes = [["id", *"abcd", "y"], *([n, *x[n].tolist(), n % 2] for n in range(200))]
    edges = [["u", "v"], *(pair for row in ends.tolist() for pair in enumerate(row))]
    data = read(**save(nodes=nodes, edges=edges), target="y", known_labels=False)
    assert GraphTask().recipe(data, None).model == model


def test_labels_that_come_from_far_upstream_get_a_long_reach(read):
    data = read(dataset="Chains")
    assert [int((~part[0][1].isnan()).sum()) for part in (data.train, data.val)] == [200, 400]
    recipe = GraphTask().recipe(data, None)
    assert (recipe.model, recipe.sizes["directed"]) == ("diffusion", True)
    assert recipe.options["contraction"] >= 0.99


def test_the_plain_gat_learns(villages, save, tmp_path):
    options = {"target": "label", "split_column": "split", "model": "gat", "epochs": 40}
    run = silva_train.train("graph", tmp_path / "run", save(**villages) | options)
    assert run.metrics["test"]["accuracy"] > 0.8


def test_communities_are_inferred_only_where_the_classes_follow_the_edges(read):
    data = read(dataset="CLUSTER", graph_count=24)
    assert GraphTask().recipe(data, None).options["communities"]
    inputs, labels = data.collate(list(data.train))
    dealt = labels[torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))]
    assert not classes_are_communities(inputs, dealt, data.objective)

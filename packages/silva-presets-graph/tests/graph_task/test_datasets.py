import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from silva_presets_graph import cluster_graphs
from silva_presets_graph.train.graph import GraphTask
from silva_train import UserError


@pytest.fixture(autouse=True)
def downloads(monkeypatch):
    """Stands in for every download, and lists those that were asked for."""
    from torch_geometric import datasets

    asked = []
    for name in ("Planetoid", "TUDataset", "Amazon", "HeterophilousGraphDataset"):
        monkeypatch.setattr(getattr(datasets, name), "download", lambda one: asked.append(one.name))
    return asked


@pytest.fixture
def pairs(tmp_path):
    """A TU set of twenty graphs of two nodes."""
    raw = tmp_path / "TU" / "PAIRS" / "raw"
    raw.mkdir(parents=True)
    for name, lines in {
        "A": [f"{node + 1}, {(node ^ 1) + 1}" for node in range(40)],
        "graph_indicator": [node // 2 + 1 for node in range(40)],
        "graph_labels": [(-1, 1)[graph % 2] for graph in range(20)],
    }.items():
        (raw / f"PAIRS_{name}.txt").write_text("".join(f"{line}\n" for line in lines))
    return raw


def test_cora_has_its_public_split_and_the_diffusion_model(read):
    if "SILVA_DATA" not in os.environ:
        pytest.skip("SILVA_DATA names no folder of benchmark data")
    data = read(dataset="cORA", root=Path(os.environ["SILVA_DATA"]) / "Planetoid")
    counts = [int((~part[0][1].isnan()).sum()) for part in (data.train, data.val, data.test)]
    inputs = data.val[0][0]
    assert counts == [140, 500, 1000]
    assert (inputs.x.shape, inputs.edge_index.shape) == ((2708, 1433), (2, 10556))
    assert inputs.x.values().unique().tolist() == [1]
    assert GraphTask().recipe(data, None).model == "diffusion"


def test_a_tu_set_is_read_and_its_folder_left_alone(read, tmp_path, pairs):
    before = sorted(tmp_path.rglob("*"))
    data = read(dataset="pairs", root=tmp_path)
    inputs, labels = data.collate(data.train)
    assert [len(part) for part in (data.train, data.val, data.test)] == [16, 2, 2]
    assert labels[:, 0].tolist() == [graph % 2 for graph, _ in data.train]
    assert (inputs.x.shape, inputs.edge_index.shape) == ((32, 1), (2, 32))
    assert sorted(tmp_path.rglob("*")) == before


def test_the_first_of_several_published_splits_is_used(read, tmp_path):
    raw, parts = tmp_path / "roman_empire" / "raw", (np.arange(12) + np.arange(2)[:, None]) % 3
    raw.mkdir(parents=True)
    np.savez(
        raw / "roman_empire.npz",
        node_features=np.eye(12, 3, dtype=np.float32),
        node_labels=np.arange(12) % 2,
        edges=np.array([[0, 1], [1, 2]]),
        **{f"{name}_masks": parts == n for n, name in enumerate(("train", "val", "test"))},
    )
    data = read(dataset="Roman-empire", root=tmp_path)
    assert (~data.val[0][1].isnan()).nonzero()[:, 0].tolist() == [1, 4, 7, 10]


def test_cluster_is_generated(read):
    data = read(dataset="cluster", graph_count=24)
    assert [len(part) for part in (data.train, data.val, data.test)] == [20, 2, 2]
    (inputs, labels), last = data.collate(data.test[1:]), cluster_graphs(24)[-1]
    assert torch.equal(inputs.x, last.x)
    assert torch.equal(inputs.edge_index.long(), last.edge_index)
    assert torch.equal(labels[:, 0].long(), last.y)
    assert GraphTask().recipe(data, None).training.monitor == "balanced_accuracy"


def test_missing_and_damaged_sets_are_errors_and_no_download(read, tmp_path, pairs, downloads):
    def refused(dataset, message):
        with pytest.raises(UserError, match=message) as caught:
            read(dataset=dataset, root=tmp_path)
        assert "\n" not in str(caught.value)

    refused("Cora", "no .*Cora.raw.*--download; found .'PAIRS'")
    refused("Coar", "did you mean 'Cora'")
    (pairs / "PAIRS_A.txt").write_text("one, two\n")
    refused("PAIRS", "cannot read PAIRS")
    (pairs / "PAIRS_A.txt").unlink()
    refused("PAIRS", "lacks the file .*PAIRS_A.txt")
    assert downloads == []


def test_a_download_happens_when_asked_for(read, tmp_path, pairs, monkeypatch):
    def fetch(dataset):
        shutil.copytree(pairs, dataset.raw_dir, dirs_exist_ok=True)

    monkeypatch.setattr("torch_geometric.datasets.TUDataset.download", fetch)
    assert len(read(dataset="PAIRS", root=tmp_path / "new", download=True).train) == 16
    assert (tmp_path / "new" / "PAIRS" / "raw" / "PAIRS_A.txt").exists()

import csv
import random

import pytest

from silva_presets_graph.train.graph import GraphTask
from silva_train.options import build_options


@pytest.fixture
def save(tmp_path):
    """Write tables, given as lists of rows or as text, and return their paths by name."""

    def write(**tables):
        for name, rows in tables.items():
            with (tmp_path / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
                file.write(rows) if isinstance(rows, str) else csv.writer(file).writerows(rows)
        return {name: tmp_path / f"{name}.csv" for name in tables}

    return write


@pytest.fixture
def read():
    def read(**options):
        return GraphTask().read(build_options(GraphTask.train_options, options, "graph"), 0)

    return read


@pytest.fixture
def villages():
    """Two rings of 15 people and one bridge. The label is the ring, which the age hints at."""
    noise, names = random.Random(0), ["007", "NA", *(f"p{number:02}" for number in range(28))]
    nodes = [["id", "age", "job", "label", "split"]]
    for number, name in enumerate(names):
        age = round(30 + 20 * (number >= 15) + noise.gauss(0, 8), 1)
        split = ("train", "train", "train", "val", "test")[number % 5]
        nodes.append([name, age, noise.choice(["cook", "smith"]), "ab"[number >= 15], split])
    ring = [(n, n // 15 * 15 + (n + step) % 15) for n in range(30) for step in (1, 2)]
    edges = [["source", "target"], *([names[a], names[b]] for a, b in [*ring, (0, 15)])]
    return {"nodes": nodes, "edges": edges}


@pytest.fixture
def shapes():
    """Thirty paths and cycles, whose nodes count from 0 in each."""
    nodes, edges, graphs = [["graph", "id"]], [["graph", "u", "v"]], [["graph", "shape"]]
    for graph in range(30):
        size, closed = 4 + graph % 5, graph % 2
        nodes += [[f"g{graph}", node] for node in range(size)]
        edges += [[f"g{graph}", node, (node + 1) % size] for node in range(size - 1 + closed)]
        graphs.append([f"g{graph}", "cycle" if closed else "path"])
    return {"nodes": nodes, "edges": edges, "graphs": graphs}

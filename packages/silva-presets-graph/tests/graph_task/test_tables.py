import pytest
import torch

from silva_train import UserError


def whole(data):
    return data.val[0][0]


def assert_same(first, second):
    for name in ("x", "edge_index", "edge_weight"):
        torch.testing.assert_close(getattr(whole(first), name), getattr(whole(second), name))
    for part in ("val", "test"):
        labels = (getattr(data, part)[0][1] for data in (first, second))
        torch.testing.assert_close(*labels, equal_nan=True)


def with_column(rows, name, cell):
    return [[*rows[0], name], *([*row, cell(n, row)] for n, row in enumerate(rows[1:]))]


def test_features_are_standardised_numbers_and_categories(save, read, villages):
    villages["nodes"][3][1] = ""
    villages["nodes"][4][2] = villages["nodes"][4][2].upper()
    data = read(**save(**villages), target="label", known_labels=False)
    assert data.description["node_features"] == {"age": None, "job": ["cook", "smith"]}
    ages = torch.tensor([row[1] or torch.nan for row in villages["nodes"][1:]])
    ages = (ages - ages.nanmean()).nan_to_num()
    jobs = torch.tensor([row[2].lower() == "cook" for row in villages["nodes"][1:]])
    columns = [ages / ages.std(correction=0), jobs, ~jobs, torch.arange(30) == 2]
    torch.testing.assert_close(whole(data).x, torch.stack(columns, dim=1))


def test_the_split_column_and_blank_labels_mask(save, read, villages):
    villages["nodes"][1][3] = villages["nodes"][2][4] = ""
    data = read(**save(**villages), target="label", known_labels=False)
    marked = [
        (~part[0][1].isnan()).nonzero()[:, 0].tolist() for part in (data.train, data.val, data.test)
    ]
    assert marked[0] == [node for node in range(2, 30) if node % 5 < 3]
    assert marked[1:] == [list(range(3, 30, 5)), list(range(4, 30, 5))]


def test_mask_columns_are_a_split(save, read, villages):
    clean = read(**save(**villages), target="label")
    for part in ("train", "val", "test"):
        cell = lambda _, row, part=part: row[4] == part  # noqa: E731
        villages["nodes"] = with_column(villages["nodes"], f"{part}_mask", cell)
    assert_same(clean, read(**save(**villages), target="label", ignore="split"))


def test_held_out_labels_never_reach_the_inputs(save, read, villages):
    clean = read(**save(**villages), target="label", known_labels=True)
    for row in villages["nodes"][1:]:
        row[3] = row[3] if row[4] == "train" else "ba"[row[3] == "b"]
    flipped = read(**save(**villages), target="label", known_labels=True)
    assert whole(clean).x.shape[1] == 3 + 3 * 2
    assert torch.equal(whole(clean).x, whole(flipped).x)
    assert clean.description["known_labels"] == flipped.description["known_labels"]


def test_known_labels_are_the_neighbours_training_labels(save, read, villages):
    data = read(**save(**villages), target="label", known_labels=True)
    inputs, known = whole(data), torch.full((30,), torch.nan)
    for node, row in enumerate(villages["nodes"][1:]):
        known[node] = (row[3] == "b") - 0.5 if row[4] == "train" else torch.nan
    links = torch.zeros(30, 30).index_put(tuple(inputs.edge_index), torch.ones(()))
    links = links / links.sum(0).sqrt() * ~known.isnan()
    torch.testing.assert_close(inputs.x[:, 4], links @ known.nan_to_num() / links.sum(1))


def test_a_label_is_hidden_in_the_step_that_scores_it(save, read, villages):
    def step():
        data = read(**save(**villages), target="label", known_labels=True)
        torch.manual_seed(0)
        return data.train[0]

    inputs, scored = step()
    for node in (~scored.isnan()).nonzero()[:, 0].tolist():
        villages["nodes"][node + 1][3] = "ba"[villages["nodes"][node + 1][3] == "b"]
    changed, rescored = step()
    assert torch.equal(changed.x, inputs.x)
    assert rescored.nansum() == (1 - scored).nansum() > 0


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("copy", lambda _, row: row[3]),
        ("label_code", lambda _, row: int(row[3] == "a")),
        ("name", lambda number, _: f"person {number}"),
        ("row", lambda number, _: number),
        ("other_split", lambda number, _: ("train", "test")[number % 2]),
        ("paper_id", lambda number, _: 1000 + 7 * number),
        ("fold", lambda number, _: number % 3),
        ("notes", lambda *_: ""),
    ],
)
def test_columns_that_leak_or_say_nothing_are_left_out(save, read, villages, caplog, name, cell):
    villages["nodes"] = with_column(villages["nodes"], name, cell)
    data = read(**save(**villages), target="label", split_column="split")
    assert list(data.description["node_features"]) == ["age", "job"]
    assert repr(name) in caplog.text


def test_columns_can_be_chosen(save, read, villages):
    villages["nodes"] = with_column(villages["nodes"], "zip", lambda number, _: 100 + number % 2)
    data = read(**save(**villages), target="label", features="AGE", categorical="zip")
    assert data.description["node_features"] == {"age": None, "zip": ["100", "101"]}


def test_other_spellings_of_one_graph_read_alike(save, read, villages):
    clean = read(**save(**villages), target="label")
    (header, *nodes), (ends, *edges) = villages.values()
    lines = [";".join(map(str, row)).replace(".", ",") for row in nodes]
    for changed in (
        {"edges": [ends, *edges, *edges[:5], *(edge[::-1] for edge in edges[::2])]},
        {"edges": edges},
        {"edges": [["", "a", "b"], *([n, *edge] for n, edge in enumerate(edges))]},
        {"nodes": [header, *nodes[::-1]]},
        {"nodes": [["", *header], *([n, *row] for n, row in enumerate(nodes))]},
        {"nodes": [[row[3], *row[:3], row[4]] for row in villages["nodes"]]},
        {"nodes": "\ufeffVillages\n\nID; Age;Job;Label;Split\n" + "\r\n".join(lines)},
    ):
        assert_same(clean, read(**save(**villages | changed), target="label"))


def test_directions_and_weights(save, read, villages):
    villages["edges"] = "from,to,weight\nNA,007,1\n007,NA,3\nNA,p00,4\np00,p01,heavy\np00,,1\n"
    paths = save(**villages)
    data = read(**paths, target="label")
    assert whole(data).edge_index.T.tolist() == [[0, 1], [1, 0], [1, 2], [2, 1]]
    torch.testing.assert_close(whole(data).edge_weight, torch.tensor([2, 2, 4, 4]) / 3)
    assert [bad.where[-6:] for bad in data.bad_rows] == ["line 5", "line 6"]
    inputs = whole(read(**paths, target="label", directed=True))
    assert inputs.edge_index.T.tolist() == [[0, 1], [1, 0], [1, 2]]
    torch.testing.assert_close(inputs.edge_weight, torch.tensor([3, 1, 4]) * 3 / 8)
    assert whole(read(**paths, target="label", ignore="weight")).edge_weight is None


def test_a_bad_row_is_listed_and_shifts_nothing(save, read, villages):
    villages["nodes"][4][1] = "old"
    villages["nodes"][9].append("stray")
    villages["nodes"][14][4] = "tset"
    villages["nodes"].insert(1, ["", 1, "cook", "a", "val"])
    data = read(**save(**villages), target="label")
    assert sorted(int(bad.where.split()[-1]) for bad in data.bad_rows) == [2, 6, 11, 16]
    inputs, labels = data.val[0]
    assert (~labels.isnan()).nonzero()[:, 0].tolist() == [18, 23, 28]
    assert len(inputs.x) == 30
    assert inputs.x.isfinite().all()


def test_whole_graph_layouts_read_alike(save, read, shapes):
    def first_batch(**tables):
        data = read(**save(**tables), target="shape")
        inputs, labels = data.collate(data.train)
        return inputs.x, inputs.edge_index, inputs.batch, labels

    clean = first_batch(**shapes)
    edges = clean[2][clean[1][0]].bincount()
    assert torch.equal(clean[3][:, 0] == 0, edges == 2 * clean[2].bincount())
    shape_of = dict(shapes["graphs"])
    repeated = [[*row, shape_of[row[0]]] for row in shapes["nodes"]]
    unique = {
        "nodes": [["id", "graph"], *([f"{g}.{n}", g] for g, n in shapes["nodes"][1:])],
        "edges": [["u", "v"], *([f"{g}.{u}", f"{g}.{v}"] for g, u, v in shapes["edges"][1:])],
    }
    for tables in (
        {"nodes": repeated, "edges": shapes["edges"]},
        {"edges": shapes["edges"], "graphs": shapes["graphs"]},
        shapes | unique,
    ):
        torch.testing.assert_close(first_batch(**tables), clean)


def test_the_nodes_of_many_graphs_are_split_by_graph(save, read, shapes):
    nodes = with_column(shapes["nodes"], "end", lambda _, row: row[1] == 0)
    data = read(**save(nodes=nodes, edges=shapes["edges"]), target="end")
    parts = [{graph for graph, _ in part} for part in (data.train, data.val, data.test)]
    assert [len(part) for part in parts] == [24, 3, 3]
    assert len(set.union(*parts)) == 30


@pytest.mark.parametrize(
    ("table", "row", "options", "message"),
    [
        ("edges", ["p03", "P04"], {}, r"line 63: target is 'P04'.*did you mean 'p04'"),
        ("edges", ["7", "NA"], {}, r"line 63: source is '7'"),
        ("nodes", ["NA", 1, "", "a", ""], {}, r"line 32 repeats the id 'NA' of line 3"),
        ("nodes", [], {"target": "lable"}, "did you mean 'label'"),
        ("nodes", [], {"target": ()}, "--target.*'age'"),
        ("nodes", [], {"split_column": "fold"}, "'fold'.*'split'"),
        ("nodes", [], {"id_column": "name"}, "'name'.*--id-column"),
        ("nodes", [], {"weight_column": "w"}, "'w'.*--weight-column"),
        ("nodes", [], {"ignore": "agee"}, "did you mean 'age'"),
        ("nodes", [], {"features": "label"}, "'label'.*cannot be a feature"),
        ("nodes", [], {"level": "graph"}, "--graph-column"),
        ("nodes", [], {"fractions": (0.5, 0.3, 0.2)}, "--fractions.*'split'"),
        ("nodes", [], {"dataset": "Cora"}, "--dataset.*--nodes"),
    ],
)
def test_errors_name_the_cause(save, read, villages, table, row, options, message):
    villages[table].append(row)
    with pytest.raises(UserError, match=message):
        read(**save(**villages), **{"target": "label"} | options)


def test_errors_of_many_graphs(save, read, shapes):
    for changed, message in (
        ({"edges": [row[1:] for row in shapes["edges"]]}, "needs the column 'graph'"),
        ({"edges": [*shapes["edges"], ["g0", 0, 7]]}, "'7'.*in the graph 'g0'"),
        ({"graphs": [*shapes["graphs"], ["g3", "path"]]}, "repeats the graph 'g3' of line 5"),
        ({"nodes": "id,graph\na,g0\nb,g1\n", "edges": "u,v\na,b\n"}, "joins 'a'.*'g0'.*'g1'"),
    ):
        with pytest.raises(UserError, match=message):
            read(**save(**shapes | changed), target="shape")


def test_a_column_of_graphs_is_never_taken_for_a_feature(save, read, shapes):
    shape_of = dict(shapes["graphs"])
    nodes = [
        ["id", "part", "shape"],
        *([f"{g}.{n}", g, shape_of[g]] for g, n in shapes["nodes"][1:]),
    ]
    edges = [["u", "v"], *([f"{g}.{u}", f"{g}.{v}"] for g, u, v in shapes["edges"][1:])]
    paths = save(nodes=nodes, edges=edges)
    with pytest.raises(UserError, match=r"'part'.*30 groups.*--graph-column"):
        read(**paths, target="shape")
    assert len(read(**paths, target="shape", graph_column="part").train) == 24


def test_a_row_of_totals_does_not_change_the_scaling(save, read, villages):
    clean = read(**save(**villages), target="label", known_labels=False)
    villages["nodes"].append(["total", 1200])
    data = read(**save(**villages), target="label", known_labels=False)
    assert torch.equal(whole(data).x[:30], whole(clean).x)


def test_words_stay_counts_and_categories_are_no_words(save, read, villages):
    torch.manual_seed(0)
    counts = 2 * (torch.rand(30, 60) < 0.09)
    nodes = [[row[0], *row[3:]] for row in villages["nodes"]]
    words = [[f"w{n}" for n in range(60)], *([n or "" for n in row] for row in counts.tolist())]
    tables = villages | {"nodes": [a + b for a, b in zip(nodes, words, strict=True)]}
    data = read(**save(**tables), target="label", known_labels=False)
    assert torch.equal(whole(data).x.to_dense(), counts[:, counts.any(dim=0)].float())
    for column in range(6):
        nodes = with_column(nodes, f"c{column}", lambda n, _, k=column: f"v{(n + k) % 10}")
    assert not whole(read(**save(**villages | {"nodes": nodes}), target="label")).x.is_sparse

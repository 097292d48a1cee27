import math
import random
from collections import Counter

import pytest
import torch

from silva_train import (
    Table,
    UserError,
    group_split,
    parse_targets,
    random_split,
    stratified_split,
    supplied_split,
)


def table(**columns):
    rows = [list(map(str, row)) for row in zip(*columns.values(), strict=True)]
    return Table(source="t.csv", columns=list(columns), rows=rows, lines=range(2, len(rows) + 2))


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["b", "a", "NA", ""], ("NA", "a", "b")),
        (["1", "0", "1.0", "NA"], ("0", "1")),
        ([-1, 1, 1], ("-1", "1")),
        (list(range(12)) * 3, tuple(map(str, range(12)))),
        (["01", "02"] * 2, ("01", "02")),
        (["Active", "active", "Active", "inactive"], ("Active", "inactive")),
        (["a", "A"], ("A", "a")),
        ([1, 2, 3, 1, 2, 3, "X", "X", "X"] * 2, ("1", "2", "3", "X")),
        ([0.5, 1.5, 0.5], ()),
        (list(range(12)), ()),
        ([18, 25, 40] * 5, ()),
    ],
)
def test_the_kind_of_a_target_is_recognised(cells, classes):
    labels = parse_targets(table(y=cells), ["Y"])
    assert labels.objective.targets[0].classes == classes
    assert not labels.errors


def test_the_user_can_say_the_kind():
    column = table(y=[10, 2, 30] * 2)
    classes = parse_targets(column, ["y"], "classification")
    assert classes.objective.targets[0].classes == ("2", "10", "30")
    assert classes.values[:3, 0].tolist() == [1, 0, 2]
    assert parse_targets(table(y=[0, 1, 1]), ["y"], "regression").objective.out_dim == 1


def test_blanks_are_masked_and_text_is_a_bad_row():
    columns = table(a=[1.5, "", "oops", 2.5, "", 3.5], b=["u", "v", "u", "", "", "v"])
    labels = parse_targets(columns, ["a,b"])
    nan = math.nan
    wanted = [[1.5, 0], [nan, 1], [nan, nan], [2.5, nan], [nan, nan], [3.5, 1]]
    torch.testing.assert_close(labels.values, torch.tensor(wanted).double(), equal_nan=True)
    assert labels.labelled == [0, 1, 3, 5]
    (bad,) = columns.bad_rows(labels.errors)
    assert (bad.where, bad.reason) == ("t.csv line 4", "a is 'oops', not a number")


def test_a_stray_word_does_not_become_a_class():
    labels = parse_targets(table(y=[0, 1] * 10 + ["unsure"]), ["y"])
    assert (labels.objective.targets[0].classes, list(labels.errors)) == (("0", "1"), [20])


@pytest.mark.parametrize(
    ("cells", "kind", "message"),
    [
        (["", ""], "auto", "no usable value"),
        (["a", "b"], "regression", "line 2: y is 'a', not a number"),
        (["a", "a"], "auto", "only the value"),
        ([f"{row}.5 mg" for row in range(50)], "auto", "remove any units"),
        ([">10"] * 70 + [row / 7 for row in range(30)], "auto", "--objective regression"),
        (["1,234", "2,345", "3"], "auto", "could be 1.234 or 1234"),
    ],
)
def test_hopeless_targets_are_refused(cells, kind, message):
    with pytest.raises(UserError, match=message):
        parse_targets(table(y=cells), ["y"], kind)


def test_a_random_split_is_a_seeded_partition():
    rows = range(5, 305, 3)
    split = random_split(rows, 1)
    assert [len(part) for part in split] == [80, 10, 10]
    assert sorted(split.train + split.val + split.test) == list(rows)
    assert split == random_split(rows, 1) != random_split(rows, 2)
    assert [len(part) for part in random_split(range(3), 0)] == [1, 1, 1]


@pytest.mark.parametrize("seed", range(5))
def test_a_stratified_split_keeps_proportions_and_trains_on_every_class(seed):
    labels = ["a"] * 200 + ["b"] * 50 + ["c"] * 20 + ["lone"]
    random.Random(seed).shuffle(labels)
    split = stratified_split(range(len(labels)), labels, seed)
    assert sorted(split.train + split.val + split.test) == list(range(len(labels)))
    assert labels.index("lone") in split.train
    for part in split[1:]:
        counts = Counter(labels[row] for row in part)
        assert [counts["a"], counts["b"], counts["c"]] == pytest.approx([20, 5, 2], abs=1)


@pytest.mark.parametrize("seed", range(5))
def test_a_group_is_never_in_two_sets(seed):
    generator = random.Random(seed)
    groups = ["big"] * 60 + [generator.randrange(70) for _ in range(140)]
    split = group_split(range(200), groups, seed)
    held = [{groups[row] for row in part} for part in split]
    assert sum(map(len, held)) == len(set(groups))
    assert "big" in held[0]
    assert [len(part) for part in split] == pytest.approx([160, 20, 20], abs=5)


def test_a_supplied_split():
    marks = table(Set=["Train", "valid", "TEST ", "", "tset", "train"])
    split, errors = supplied_split(marks, "set", range(5), 0)
    assert split == ([0], [1], [2])
    assert errors == {4: "Set is 'tset', not train, val or test"}


def test_validation_rows_come_from_training_rows_when_none_is_marked():
    split, _ = supplied_split(table(s=["train"] * 20 + ["test"] * 5), "s", range(25), 0)
    assert (len(split.train), len(split.val), split.test) == (18, 2, [20, 21, 22, 23, 24])


def test_impossible_splits_are_refused():
    with pytest.raises(UserError, match="only 2 usable"):
        random_split(range(2), 0)
    with pytest.raises(UserError, match="add up to 1"):
        random_split(range(20), 0, (0.8, 0.3, 0.1))
    with pytest.raises(UserError, match="1 groups"):
        group_split(range(20), ["same"] * 20, 0)
    with pytest.raises(UserError, match="marks no labelled row as 'train'"):
        supplied_split(table(s=[0, 1, 2]), "s", range(3), 0)

from collections.abc import Sequence
from typing import Any, Literal

import pytest

from silva_solvers import SolverConfig
from silva_train import UserError
from silva_train.options import convert_all, to_plain

CONFIGS = SolverConfig | Sequence[SolverConfig] | None


def convert(value, hint):
    return convert_all({"some_name": value}, {"some_name": hint}, "the test")["some_name"]


@pytest.mark.parametrize(
    ("hint", "given", "wanted"),
    [
        (int | Sequence[int], "64", 64),
        (int | Sequence[int], ["64", "32"], [64, 32]),
        (int | Sequence[int], "64,32", [64, 32]),
        (tuple[float, ...], "0.5", (0.5,)),
        (tuple[float, ...], "[0.5, 0.2]", (0.5, 0.2)),
        (tuple[int, ...], "[]", ()),
        (tuple[str, ...], "a,b", ("a,b",)),
        (float | None, "None", None),
        (str | None, "none", "none"),
        (str, "007", "007"),
        (Literal["GAT", "none"] | None, "gat", "GAT"),
        (Literal["GAT", "none"] | None, "none", "none"),
        (Literal["32", "64"], 64, "64"),
        (bool, "False", False),
        (dict[str, Any] | None, '{"k": 4}', {"k": 4}),
        (Any, ["1", "x"], [1, "x"]),
        (CONFIGS, '{"alpha": 0.5}', SolverConfig(alpha=0.5)),
        (CONFIGS, [{"alpha": 0.5}, {}], [SolverConfig(alpha=0.5), SolverConfig()]),
    ],
)
def test_values_take_their_annotated_type_and_survive_saving(hint, given, wanted):
    value = convert(given, hint)
    assert (value, type(value)) == (wanted, type(wanted))
    assert convert(to_plain(value), hint) == wanted


@pytest.mark.parametrize(
    ("hint", "given", "message"),
    [
        (int, True, "--some-name is True, but must be a whole number"),
        (bool, "maybe", "true or false"),
        (tuple[float, float, float], ["0.8", "0.2"], "3 values, each a number"),
        (int | None, ["1", "2"], "a whole number, or none"),
        (CONFIGS, [{"max_itr": 3}], "max_itr.*max_iter"),
    ],
)
def test_wrong_values_say_what_is_wanted(hint, given, message):
    with pytest.raises(UserError, match=message):
        convert(given, hint)

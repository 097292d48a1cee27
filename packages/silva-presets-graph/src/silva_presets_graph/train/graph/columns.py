"""Which columns of a table are features, and their values as numbers."""

import logging
import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import torch
from torch import Tensor

from silva_presets_graph.train.graph.options import TrainOptions
from silva_train import Table, UserError
from silva_train.data.layout import fold
from silva_train.data.numbers import MISSING

Features = Mapping[str, Sequence[str] | None]
"""Each feature column's categories, or None for a column of numbers."""

_MOST_CATEGORIES = 256
_FEWEST_TO_JUDGE = 20
_SPLIT_WORDS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}
_SPLIT_NAMES = {
    "split",
    "fold",
    *(name for word in _SPLIT_WORDS for name in (f"{word}mask", f"is{word}")),
}

_log = logging.getLogger("silva_train")


def named_in(table: Table, names: Sequence[str]) -> list[str]:
    """The table's spelling of those of ``names`` that it has; ``"a,b"`` names two."""
    parts = [part for name in names for part in ([name] if table.find(name) else name.split(","))]
    return [found for part in parts if (found := table.find(part))]


def is_unnamed(column: str) -> bool:
    """Whether this is the header that a data frame's saved index gets."""
    return fold(column) in ("column1", "unnamed:0")


def is_split(table: Table, column: str) -> bool:
    """Whether a column says train, and otherwise mostly val or test."""
    # One look at a column of numbers spares reading it.
    position = table.columns.index(column)
    if table.rows[0][position].strip()[:1].isdigit():
        return False
    words = Counter(text.casefold() for text in table.texts(column) if text)
    known = words.keys() & _SPLIT_WORDS
    return bool(known & {"train", "training"}) and len(known) > 1 and len(words) <= len(known) + 2


def choose_features(
    table: Table, taken: Collection[str], seen: Tensor, options: TrainOptions
) -> Features:
    """Take every column that has no other job and does not give the answer away.

    Args:
        table: Of nodes or of graphs.
        taken: Its id, graph, target and split columns.
        seen: The rows that training sees; categories come from these.
        options: The user's flags.
    """
    asked, codes = named_in(table, options.features), named_in(table, options.categorical)
    ignored = named_in(table, options.ignore)
    for column in (*asked, *codes):
        if column in (*taken, *ignored):
            raise UserError(
                f"{column!r} of {table.source} is an id, graph, target, split or ignored column, "
                "so it cannot be a feature; take it out of --features and --categorical"
            )
    features: dict[str, list[str] | None] = {}
    answers = {target: table.texts(target) for target in named_in(table, options.target)}
    rows = seen.tolist()
    for column in dict.fromkeys([*asked, *codes] if options.features else table.columns):
        if column in (*taken, *ignored):
            continue
        texts = table.texts(column)
        is_amount = column not in codes and _holds_numbers(table, column, texts)
        categories = None if is_amount else _categories([texts[row] for row in rows])
        if column not in asked and (why := _unfit(table, column, texts, categories, answers)):
            _log.warning("%s: not learning from %r, which %s", table.source, column, why)
        else:
            features[column] = categories
    return features


def read_features(table: Table, features: Features) -> tuple[Tensor, dict[int, str]]:
    """Return (rows, width) float64, with NaN for a missing number, and each bad row's reason.

    A category is one-hot, and all zeros when it is blank or was not seen in training.
    """
    parts, errors = [torch.empty(0, len(table), dtype=torch.float64)], dict(table.errors)
    for column, categories in features.items():
        if categories is None:
            values, problems = table.numbers(column)
            parts.append(torch.tensor([values], dtype=torch.float64))
            errors = problems | errors
        else:
            index = {category: position for position, category in enumerate(categories)}
            codes = torch.tensor([index.get(_category(text), -1) for text in table.texts(column)])
            parts.append((torch.arange(len(categories))[:, None] == codes).double())
    x = torch.cat(parts).T.contiguous()
    x[list(table.errors)] = math.nan
    return x, errors


def warn_of_unseen(table: Table, features: Features) -> None:
    """Say which categories the model has never met."""
    for column, categories in features.items():
        if categories is not None:
            new = sorted(set(map(_category, table.texts(column))) - {"", *categories})
            if new:
                message = "%s: %d value(s) of %r, such as %r, were not learnt and count as blank"
                _log.warning(message, table.source, len(new), column, new[0])


def _holds_numbers(table: Table, column: str, texts: Sequence[str]) -> bool:
    """A few words among numbers are slips, but many among few numbers are categories."""
    distinct = set(texts)
    if all(text.isdigit() for text in distinct):
        return True
    share = table.numeric_share(column)
    return share >= 0.8 or (share > 0.5 and len(distinct) > 10)


def _category(text: str) -> str:
    """One spelling for ``Red`` and ``red``, and for ``3`` and ``3.0``. Lone letters stay apart."""
    whole = text.removesuffix(".0")
    return whole if whole.isdigit() or len(text) == 1 else " ".join(text.casefold().split())


def _categories(texts: Sequence[str]) -> list[str]:
    counts = Counter(map(_category, texts))
    del counts[""]
    fewest = 2 if len(texts) >= _FEWEST_TO_JUDGE else 1
    common = sorted(counts, key=lambda category: (-counts[category], category))[:_MOST_CATEGORIES]
    return sorted(category for category in common if counts[category] >= fewest)


def _unfit(
    table: Table,
    column: str,
    texts: Sequence[str],
    categories: Sequence[str] | None,
    answers: Mapping[str, Sequence[str]],
) -> str | None:
    """Why a column must not be a feature, if it must not."""
    distinct = set(texts)
    if fold(column) in _SPLIT_NAMES or is_split(table, column):
        return "marks a split (see --split-column)"
    if all(text.casefold() in MISSING for text in distinct):
        return "is empty"
    if categories is not None and (not categories or len(distinct) > max(20, 0.9 * len(texts))):
        return "holds names or free text"
    names_ids = bool(re.search(r"(^|[\W_])id$", column, re.IGNORECASE)) and len(distinct) == len(
        texts
    )
    if names_ids or is_unnamed(column) or _counts_rows(texts, distinct):
        return "numbers the rows (list it in --features to keep it)"
    for target, answer in answers.items():
        if _restates(column, texts, target, answer):
            return f"restates {target!r} (list it in --features to keep it)"
    return None


def _counts_rows(texts: Sequence[str], distinct: Collection[str]) -> bool:
    count = len(texts)
    if not len(distinct) == count >= _FEWEST_TO_JUDGE:
        return False
    return any(distinct == set(map(str, range(first, first + count))) for first in (0, 1))


def _restates(column: str, texts: Sequence[str], target: str, answer: Sequence[str]) -> bool:
    """Whether a column is the target again: the same cells, or its classes under other names.

    A real feature may decide the class too, so other names count only if the column is named after
    the target or is blank exactly where the target is.
    """
    same_blanks = all(bool(text) == bool(label) for text, label in zip(texts, answer, strict=True))
    pairs = {pair for pair in zip(texts, answer, strict=True) if pair[1]}
    if all(text == label for text, label in pairs):
        return True
    one_to_one = len(pairs) == len(dict(pairs)) == len({label for _, label in pairs})
    is_classes = 2 * len(pairs) <= sum(map(bool, answer))
    akin = len(target) > 2 and fold(target) in fold(column)
    return one_to_one and is_classes and (akin or (same_blanks and not all(answer)))

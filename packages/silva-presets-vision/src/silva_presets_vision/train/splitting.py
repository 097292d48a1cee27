"""Dividing pictures into training, validation and test sets, with copies kept together."""

import logging
from collections.abc import Hashable, Mapping, Sequence

from silva_presets_vision.train.sources import Picture
from silva_train import Split, UserError, stratified_split

_log = logging.getLogger("silva_train")


def split_pictures(pictures: Sequence[Picture], keys: Mapping[int, Hashable], seed: int) -> Split:
    """Divide some rows, keeping any division that the pictures come with.

    Args:
        pictures: Every row.
        keys: For each row to divide, a value that only its copies share.
        seed: Decides the division.
    """
    train, val, test = ([r for r in keys if pictures[r].part == part] for part in Split._fields)
    held = {keys[row] for row in (*val, *test)}
    unseen = [row for row in train if keys[row] not in held]
    classes = {pictures[row].label for row in train}
    distinct = len(set(keys.values()))
    if distinct < len(keys) and (
        distinct < 3 * len(classes) or classes != {pictures[row].label for row in unseen}
    ):
        _log.warning(
            "Only %d of the %d images differ, too few to keep copies in one set: the scores will "
            "say nothing about new images",
            *(distinct, len(keys)),
        )
        return split_pictures(pictures, {row: row for row in keys}, seed)
    if len(unseen) < len(train):
        _log.warning(
            "Set aside %d training image(s) that are also validation or test images, such as %s",
            len(train) - len(unseen),
            next(pictures[row].name for row in train if keys[row] in held),
        )
    if val:
        return Split(unseen, val, test)

    # One row stands for its copies. An image filed under two classes goes to the earlier set.
    firsts = {(keys[row], pictures[row].label): row for row in reversed(unseen)}
    rows = sorted(firsts.values())
    fractions = (0.9, 0.1, 0.0) if test else (0.8, 0.1, 0.1)
    try:
        drawn = stratified_split(rows, [pictures[row].label for row in rows], seed, fractions)
    except UserError:
        raise UserError(
            f"{len(rows)} different images in {len(classes)} classes are too few to train, "
            "validate and test on; add more"
        ) from None
    part_of = {keys[row]: part for part in (2, 1, 0) for row in drawn[part]}
    train, val, drawn_test = ([r for r in unseen if part_of[keys[r]] == part] for part in range(3))
    return Split(train, val, test or drawn_test)

"""The flags that locate and describe graph data."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from silva_train import TargetKind, UserError, option
from silva_train.options import flag

_OF_NAMED_SETS = ("dataset", "root", "download", "graph_count")
_OF_BOTH = ("fractions",)


@dataclass(frozen=True, kw_only=True)
class PredictOptions:
    """Where the graphs are."""

    nodes: Path | None = option(None, "a table with a row for each node")
    edges: Path | None = option(None, "a table with a row for each edge")
    graphs: Path | None = option(None, "a table with a row for each graph, its name first")
    id_column: str | None = option(None, "the nodes' ids (default: the first column)")
    source_column: str | None = option(None, "where edges start (default: the first column)")
    target_column: str | None = option(None, "where edges end (default: the second column)")
    weight_column: str | None = option(None, "the edges' weights (default: 'weight', if present)")
    graph_column: str | None = option(None, "each node's graph (default: 'graph', if present)")
    dataset: str | None = option(None, "a named set in place of tables: Cora, MUTAG, Chains, ...")
    root: Path | None = option(None, "the folder that holds DATASET/raw; it is only read")
    download: bool = option(False, "fetch the named set into --root if it is not there")

    def __post_init__(self) -> None:
        given = [one.name for one in dataclasses.fields(self) if self._is_set(one)]
        named = [name for name in given if name in _OF_NAMED_SETS]
        tables = [name for name in given if name not in (*_OF_NAMED_SETS, *_OF_BOTH)]
        if named and tables:
            raise UserError(
                f"{flag(named[0])} goes with a named data set and {flag(tables[0])} with your own "
                "tables; give only one of them"
            )
        if self.dataset is None and not (self.edges and (self.nodes or self.graphs)):
            raise UserError("name the data with --nodes FILE --edges FILE, or with --dataset NAME")

    def _is_set(self, field: "dataclasses.Field[object]") -> bool:
        return bool(getattr(self, field.name) != field.default)


@dataclass(frozen=True, kw_only=True)
class TrainOptions(PredictOptions):
    """The same, and what to learn from them."""

    target: tuple[str, ...] = option((), "the columns to predict; blanks are unlabelled")
    objective: TargetKind = option("auto", "how to read the targets")
    level: Literal["auto", "node", "graph"] = option("auto", "what the targets describe")
    split_column: str | None = option(None, "a column of train, val and test")
    fractions: tuple[float, float, float] | None = option(
        None, "shares of a random split, where the data bring none (default: 0.8 0.1 0.1)"
    )
    directed: bool = option(False, "edges run only from source to target")
    features: tuple[str, ...] = option((), "the only columns to learn from (default: all others)")
    ignore: tuple[str, ...] = option((), "columns of any table to leave out")
    categorical: tuple[str, ...] = option((), "columns whose numbers are codes, not amounts")
    known_labels: bool | None = option(
        None, "predict from other nodes' training labels (default: when the features say less)"
    )
    graph_count: int | None = option(None, "graphs of CLUSTER to generate (default: 12000)")

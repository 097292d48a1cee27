"""Train a SILVA graph network on generated CLUSTER graphs, and print its score beside chance."""

import argparse
import tempfile
from pathlib import Path

import silva_train

ABOUT = """\
CLUSTER: each graph has six hidden communities, and only one node of each shows its class.
The network must name the class of every node, on graphs that it has never seen."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=2400, help="a sixth is held out")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--out", type=Path, help="keep the run in this folder")
    arguments = parser.parse_args()
    options = {
        "dataset": "CLUSTER",
        "graph_count": arguments.graphs,
        "epochs": arguments.epochs,
        "batch_size": 16,
    }
    print(ABOUT, flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            run = silva_train.train("graph", arguments.out or Path(scratch) / "run", options)
        except silva_train.UserError as error:
            parser.error(str(error))
        score, chance = run.metrics["test"]["balanced_accuracy"], 1 / run.objective.out_dim
        residual = run.metrics["solver"]["test"]["residual"]
    print(f"Mean per-class recall on held-out graphs: {score:.1%} (chance: {chance:.1%})")
    print(f"Mean relative residual of their equilibria: {residual:.1e}")
    if arguments.out:
        print(f"Look inside with: silva report {arguments.out}")


if __name__ == "__main__":
    main()

"""Time and saved tensors of a training step and of inference, beside the peers."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

import silva_operators
from benchmarks.data import MissingData
from benchmarks.measure import median_times, print_table, saved_bytes
from benchmarks.workloads import OURS, WORKLOADS, Workload

HEADER = ("Workload", "Model", "Training, ms", "Inference, ms", "Saved, MB")
FLOOR = "matrix products alone"


def _loss(model: nn.Module, workload: Workload) -> Tensor:
    return workload.loss(model(**workload.inputs), workload.target)


def _train(model: nn.Module, workload: Workload) -> None:
    model.zero_grad()
    _loss(model, workload).backward()  # type: ignore[no-untyped-call]


def _products(workload: Workload, device: torch.device) -> Callable[[], None]:
    """Each product and its two gradients; the input features need no gradient."""
    operands = [
        (count, [torch.randn(*shape, device=device) for shape in ((m, k), (k, n), (m, n))])
        for count, m, k, n in workload.products
    ]

    def run() -> None:
        for index, (count, (left, right, grad)) in enumerate(operands):
            for _ in range(count):
                torch.mm(left, right)
                torch.mm(left.T, grad)
                if index:
                    torch.mm(grad, right.T)

    return run


def _rows(name: str, rounds: int, device: torch.device) -> Iterator[list[str]]:
    torch.manual_seed(0)
    try:
        workload = WORKLOADS[name]()
    except MissingData as reason:
        yield [name, f"skipped: {reason}", "", "", ""]
        return
    workload.inputs = {k: v if v is None else v.to(device) for k, v in workload.inputs.items()}
    workload.target = workload.target.to(device)
    models = {label: model.to(device) for label, model in workload.models.items()}
    for label in workload.same_function:
        outputs = [models[which](**workload.inputs).detach() for which in (OURS, label)]
        torch.testing.assert_close(*outputs, rtol=1e-3, atol=1e-4)

    saved = {label: saved_bytes(partial(_loss, model, workload)) for label, model in models.items()}
    steps: dict[str, Callable[[], object]] = {
        label: partial(_train, model, workload) for label, model in models.items()
    }
    if workload.products:
        steps[FLOOR] = _products(workload, device)
    training = median_times(steps, rounds, device)
    with torch.no_grad():
        passes = {
            label: partial(model.eval(), **workload.inputs) for label, model in models.items()
        }
        inference = median_times(passes, rounds, device)

    def cell(values: dict[str, float] | dict[str, int], label: str, unit: float) -> str:
        if label not in values:
            return ""
        ratio = "" if label == OURS else f" ({values[label] / values[OURS]:.2f}x)"
        return f"{values[label] / unit:,.1f}{ratio}"

    for label in steps:
        times = [cell(values, label, 1e-3) for values in (training, inference)]
        yield [name, label, *times, cell(saved, label, 1e6)]


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args(argv)
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no workload {', '.join(unknown)}; choose from {', '.join(WORKLOADS)}")
    torch.set_num_threads(options.threads)
    print(
        f"torch {torch.__version__} on {options.device}, {options.threads} threads, "
        f"{silva_operators.backend()}. In brackets: as a multiple of ours.\n"
    )
    names = options.workloads or WORKLOADS
    print_table(HEADER, (row for n in names for row in _rows(n, options.rounds, options.device)))

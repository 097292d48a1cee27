"""Two CPU processes, talking over the loopback interface."""

import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from silva_train import Run

WORKER = Path(__file__).parent / "ddp_worker.py"


def loopback(**more):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    interface = {"linux": {"GLOO_SOCKET_IFNAME": "lo"}, "darwin": {"GLOO_SOCKET_IFNAME": "lo0"}}
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "OMP_NUM_THREADS": "1"}
    return {**os.environ, **address, **interface.get(sys.platform, {}), **more}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """What one process ends with, and what each of two does."""
    out = tmp_path_factory.mktemp("two")
    subprocess.run([sys.executable, WORKER, out], env=loopback(), timeout=300, check=True)
    alone = runpy.run_path(str(WORKER))["run_cases"](tmp_path_factory.mktemp("one"), devices=1)
    return alone, [torch.load(out / f"rank{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("case", ["unrolled", "implicit", "lone last sample", "one ready batch"])
def test_two_processes_give_the_gradients_and_metrics_of_one(results, case):
    alone, ranks = results
    assert all(gradient.any() for gradient in alone[case]["gradients"].values())
    assert alone[case]["skipped"] == 0
    for rank in ranks:
        torch.testing.assert_close(rank[case], alone[case], rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("case", ["forward fails", "backward fails"])
def test_when_one_process_fails_to_converge_all_skip_the_step(results, case):
    alone, ranks = results
    for rank in ranks:
        assert rank[case]["skipped"] == 2
        torch.testing.assert_close(rank[case], alone[case], rtol=1e-8, atol=1e-10)


def test_a_run_of_failures_on_one_process_stops_all(results):
    for rank in results[1]:
        assert "3 skipped steps in a row. The forward solve" in rank["always fails"]


def test_the_command_on_two_nodes_resumes_a_run_of_one(silva, data, tmp_path):
    command = ["train", "toy", str(data), "--target", "y", "--precision", "64", "--out"]
    silva(*command, tmp_path / "one", "--epochs", 3)
    silva(*command, tmp_path / "two", "--epochs", 1)
    command += [tmp_path / "two", "--resume", "--epochs", "3", "--num-nodes", "2"]
    shared = loopback()
    nodes = [
        subprocess.Popen(
            [sys.executable, "-m", "silva_train", *command, "--accelerator", "cpu"],
            env={**shared, "NODE_RANK": str(node)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for node in range(2)
    ]
    try:
        printed = [node.communicate(timeout=300)[0] for node in nodes]
    finally:
        for node in nodes:
            node.kill()
    assert [node.returncode for node in nodes] == [0, 0]
    assert ["Saved in" in text for text in printed] == [True, False]
    assert Run(tmp_path / "two").metrics["test"] == pytest.approx(
        Run(tmp_path / "one").metrics["test"]
    )

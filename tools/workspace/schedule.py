"""Run jobs side by side, print each one's output whole, and end with a summary."""

import os
import re
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass

from workspace.packages import ROOT

PYTEST_TOTALS = re.compile(r"^=* ?(\d+ \w+(?:, \d+ \w+)*) in [\d.]+s", re.MULTILINE)


@dataclass(frozen=True)
class Outcome:
    name: str
    passed: bool
    seconds: float
    output: str

    @property
    def totals(self) -> str:
        """pytest's closing counts, if the job ran it."""
        return ", ".join(PYTEST_TOTALS.findall(self.output))

    def __str__(self) -> str:
        verdict = "ok" if self.passed else "FAILED"
        return f"{self.name:<26}{verdict:<8}{self.seconds:>4.0f} s  {self.totals}".rstrip()


def run_jobs(commands: dict[str, list[str]], workers: int) -> bool:
    """Run every command, in order, ``workers`` at a time and on one thread each.

    Returns:
        Whether all of them succeeded.
    """
    start = time.monotonic()
    print(f"Running {', '.join(commands)}; {workers} at a time", flush=True)
    pool = ThreadPoolExecutor(workers)
    futures = [pool.submit(_run, name, command) for name, command in commands.items()]
    try:
        for future in as_completed(futures):
            outcome = future.result()
            print(f"\n--- {outcome}\n{outcome.output.rstrip()}", flush=True)
    finally:
        # After Ctrl-C, the jobs still waiting must not start.
        pool.shutdown(cancel_futures=True)

    outcomes = [future.result() for future in futures]
    verdicts = Counter(outcome.passed for outcome in outcomes)
    print(f"\n--- Summary, after {time.monotonic() - start:.0f} s", *outcomes, sep="\n")
    print(f"sessions: {verdicts[True]} passed, {verdicts[False]} failed")
    return not verdicts[False]


def _run(name: str, command: list[str]) -> Outcome:
    start = time.monotonic()
    process = subprocess.run(
        command,
        cwd=ROOT,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    return Outcome(name, process.returncode == 0, time.monotonic() - start, process.stdout)

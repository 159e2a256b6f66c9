"""Runs the contenders. They take turns at each figure, so that a drift in speed hits them alike."""

import contextlib
import itertools
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from contenders import OURS, PATTERNS, TABLES, Condition, Contender

# What a program can be asked for, and the figures that it then prints.
RUNS: dict[str, tuple[str, ...]] = {
    **{name: (name,) for name in (*PATTERNS, "metg")},
    "round_trip": ("round_trip_p50", "round_trip_p99"),
    **{name: tuple(f"{name}/{row}" for row in rows) for name, rows in TABLES.items()},
}
HOPELESS = 5  # A peer this many times behind the best one is run only three times.

# It also ends by itself, in case this script is killed.
SPIN = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): sum(range(1_000_000))"


@dataclass
class Cell:
    """One contender's results for one figure. A run that gave none counts as infinitely slow."""

    samples: dict[int, float] = field(default_factory=dict)  # By round.
    problem: str = ""

    def median(self) -> float:
        return statistics.median_low(self.samples.values())

    def lead_over(self, other: "Cell") -> float:
        """The median of the other's time over this one's, round by round, or NaN. The machine's
        speed drifts, so their own medians could be from a fast and a slow spell."""
        ratios = [other.samples.get(number, math.nan) / own for number, own in self.samples.items()]
        return statistics.median_low([each for each in ratios if not math.isnan(each)] or [math.nan])


@contextlib.contextmanager
def _neighbour(condition: Condition, cores: list[int]) -> Iterator[None]:
    if not condition.busy:
        yield
        return
    with subprocess.Popen(
        [sys.executable, "-c", SPIN, str(os.getpid())],
        preexec_fn=lambda: os.sched_setaffinity(0, cores),
    ) as busy:
        try:
            yield
        finally:
            busy.kill()


@dataclass
class Runner:
    programs: dict[str, Path]
    cores: list[int]
    tasks: int
    limit: float
    # By condition, figure and contender.
    cells: dict[str, dict[str, dict[str, Cell]]] = field(default_factory=dict)
    core_to_core: list[float] = field(default_factory=list)
    rounds: int = 0  # That were finished.
    failed: bool = False

    def repeat(
        self,
        conditions: list[Condition],
        runs: list[str],
        contenders: list[Contender],
        seconds: float,
    ) -> None:
        deadline = time.monotonic() + seconds
        # Efficiency on two cores means nothing unless both are free.
        plan = [
            (condition, run)
            for condition, run in itertools.product(conditions, runs)
            if run not in ("metg", *TABLES) or condition.name == "two_cores"
        ]
        while plan:
            for condition, run in plan:
                if self.rounds and time.monotonic() > deadline:
                    return
                print(f"round {self.rounds + 1}: {condition.name} {run}", file=sys.stderr)
                with _neighbour(condition, self.cores[: condition.cores]):
                    for contender in contenders:
                        if self._takes_part(condition, run, contender):
                            self._measure(condition, run, contender)
            if len(self.cores) > 1 and "eagervm" in self.programs:
                figures, _ = self._run("eagervm", "core_to_core", {}, 2)
                self.core_to_core += figures.values()
            self.rounds += 1

    def _takes_part(self, condition: Condition, run: str, contender: Contender) -> bool:
        if condition.name not in contender.conditions or run not in contender.runs:
            return False
        if run == "metg" and contender.most_cores < 2:
            return False
        if contender.name in OURS or not self.rounds:
            return True
        for figure in RUNS[run]:
            row = self.cells[condition.name][figure]
            own = row[contender.name]
            best = min(cell.median() for name, cell in row.items() if name not in OURS)
            if len(own.samples) < 3:  # It may have been unlucky.
                return True
            if not math.isinf(own.median()) and own.median() <= HOPELESS * best:
                return True
        return False

    def _measure(self, condition: Condition, run: str, contender: Contender) -> None:
        settings = contender.settings | (contender.metg_settings if run == "metg" else {})
        cores = min(condition.cores, contender.most_cores)
        figures, problem = self._run(contender.program, run, settings, cores)
        for figure in RUNS[run]:
            row = self.cells.setdefault(condition.name, {}).setdefault(figure, {})
            cell = row.setdefault(contender.name, Cell())
            cell.samples[self.rounds] = figures.get(figure, math.inf)
            if math.isinf(cell.samples[self.rounds]):
                cell.problem = problem or "never reached 80%"

    def _run(
        self, program: str, run: str, settings: dict[str, str], cores: int
    ) -> tuple[dict[str, float], str]:
        """Returns the figures, or why there are none."""
        with tempfile.TemporaryDirectory() as home:  # StarPU writes its calibration there.
            try:
                # The cores are set before the program loads, which is when OpenMP reads them.
                result = subprocess.run(
                    [self.programs[program], run, str(self.tasks)],
                    env=os.environ | settings | {"STARPU_HOME": home},
                    preexec_fn=lambda: os.sched_setaffinity(0, self.cores[:cores]),
                    capture_output=True,
                    text=True,
                    timeout=self.limit,
                    check=False,
                )
            except subprocess.TimeoutExpired:
                return {}, f"was cut off after {self.limit:g} s"
        if result.returncode != 0:
            self.failed = True
            cause = result.stderr.strip().rpartition("\n")[2]
            print(f"{program} {run} failed: {cause}", file=sys.stderr)
            return {}, f"failed with status {result.returncode} ({cause})"
        return {name: float(ns) for name, ns in map(str.split, result.stdout.splitlines())}, ""

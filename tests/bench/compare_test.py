"""Runs the script in the first argument on stand-in programs, whose figures are known."""

import json
import math
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

SCRIPT = sys.argv[1]

# Brief takes 10 and 40 ns, workers 200, and a pool 80.
OURS = """case $1$BRIEF$POOL in
  *01) echo $1 80 ;;
  chain1) echo chain 10 ;;
  fan1) echo fan 40 ;;
  *) echo $1 200 ;;
esac"""


class Compare(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        (self.folder / "bench/peers").mkdir(parents=True)

    def compare(self, programs, *arguments, **options):
        for name, text in programs.items():
            path = self.folder / f"bench/peers/peer-{name}"
            path.write_text(f"#!/bin/sh\n{text}\n")
            path.chmod(0o755)
        command = [sys.executable, "-B", SCRIPT, "--no-build", "--build", self.folder]
        command += ["--seconds", "0", "--conditions", "one_core", "--figures", "chain", "fan"]
        return subprocess.run(
            [*command, *arguments], capture_output=True, text=True, check=False, **options
        )

    def test_leads_are_over_the_best_peer_of_each_row(self):
        peers = {"tbb": "echo $1 160", "taskflow": "[ $1 = fan ] && echo fan 900 || echo chain 90"}
        files = ["--json", self.folder / "out.json", "--chart", self.folder / "out.svg"]
        result = self.compare({"eagervm": OURS} | peers, *files, "--limit", "60")
        self.assertEqual(result.returncode, 0, result.stderr)
        for line in (
            "| chain, per task | 90 (Taskflow, one core) | 80 | 1.12 | 10 | 9.0 | 200 | 0.45 |",
            "| fan, per task | 160 (oneTBB) | 80 | 2.0 | 40 | 4.0 | 200 | 0.80 |",
            "| geometric mean of the patterns |  |  | 1.50 |  | 6.0 |  | 0.60 |",
            "- Skipped StarPU: install libstarpu-dev.",
        ):
            self.assertIn(line, result.stdout.splitlines())
        rows = json.loads(files[1].read_text())["conditions"]["one_core"]["rows"]
        self.assertEqual(rows["fan"]["samples_ns"]["Taskflow, one core"], [900])
        labels = {element.text for element in ElementTree.parse(files[3]).iter()}
        self.assertLessEqual({"chain", "fan", "90", "160", "80", "10", "40", "200"}, labels)
        self.assertIn("One core: ns per task", labels)
        self.assertIn("A pool has 1.50 times the best peer's speed (one core)", labels)

    @unittest.skipIf(len(os.sched_getaffinity(0)) < 2, "it needs two cores")
    def test_a_table_gives_our_time_over_the_best_peers(self):
        rows = "for n in 1 16 256; do echo eager/$n {}; done; echo eager/4096 {}"
        programs = {
            "placement-eagervm": rows.format("${BRIEF:+1}${POOL:+2}50", 400),
            "placement-tbb": rows.format(250, 200),
            "placement-taskflow": rows.format(500, 25),
        }
        options = ("--conditions", "two_cores", "--figures", "eager", "--limit", "60")
        result = self.compare(programs, *options)
        self.assertEqual(result.returncode, 0, result.stderr)
        for line in (
            "| 16 | 250 | 1.00 | 150 | 0.60 | 50.00 | 0.20 | 250 | 500 |",
            "| geometric mean |  | 2.00 |  | 1.36 |  | 0.60 |  |  |",
            "| worst |  | 16.00 |  | 16.00 |  | 16.00 |  |  |",
        ):
            self.assertIn(line, result.stdout.splitlines())

    def lead(self, **times):
        script = """import json, sys, report, rounds
times = json.loads(sys.argv[1])
row = report._row({name: rounds.Cell(dict(enumerate(each))) for name, each in times.items()})
print(row["lead"]["pool"], "over", row["best_peer"], end="")"""
        command = [sys.executable, "-B", "-c", script, json.dumps(times)]
        return subprocess.check_output(command, cwd=Path(SCRIPT).parent, text=True)

    def test_a_lead_compares_times_of_the_same_round(self):
        # The machine slows down in the second round, just before the last peer's run.
        lead = self.lead(pool=[80, 80, 320], slower=[120, 120, 480], faster=[40, 160, 160])
        self.assertEqual(lead, "0.5 over faster")

    def test_a_failed_run_counts_against_its_contender(self):
        failing = [10, 10, 100, math.inf, math.inf]
        self.assertEqual(self.lead(pool=failing, peer=[50] * 5), "0.5 over peer")
        self.assertEqual(self.lead(pool=[50] * 5, peer=failing), "2.0 over peer")

    def test_a_peer_that_hangs_is_cut_off(self):
        programs = {"eagervm": OURS, "tbb": "exec sleep 1000"}
        result = self.compare(programs, "--figures", "chain", "--limit", "2")
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn("- oneTBB was cut off after 2 s: chain (1 of 1 runs).", result.stdout)
        self.assertIn("| chain, per task | - |", result.stdout)

    def test_a_wrong_result_fails_the_comparison(self):
        wrong = "echo $1 1; echo wrong checksum >&2; exit 1"
        result = self.compare({"eagervm": OURS, "tbb": wrong}, "--limit", "60")
        self.assertEqual(result.returncode, 1)
        self.assertIn("oneTBB failed with status 1 (wrong checksum)", result.stdout)
        self.assertNotIn("(oneTBB)", result.stdout)

    def test_one_core_skips_the_conditions_that_need_two(self):
        one_core = {min(os.sched_getaffinity(0))}
        result = self.compare(
            {"eagervm": OURS},
            *("--conditions", "two_cores", "one_core", "beside_busy"),
            preexec_fn=lambda: os.sched_setaffinity(0, one_core),
        )
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertEqual(result.stdout.count("there is only one core"), 2)
        self.assertEqual(result.stdout.count("###"), 1)

    def test_bad_arguments_are_refused_before_measuring(self):
        for option, value in (("--json", "no/such/file"), ("--tasks", "0"), ("--prefix", "none")):
            result = self.compare({"eagervm": OURS}, option, value)
            self.assertEqual((result.returncode, result.stdout), (2, ""))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])

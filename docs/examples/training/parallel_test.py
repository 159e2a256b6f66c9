"""Runs train-mlp on generated data in each way of dividing or capturing its step.

usage: parallel_test.py TRAIN_MLP alone
       parallel_test.py TRAIN_MLP ranks MPIRUN   MPIRUN takes a number of ranks and a command
       parallel_test.py TRAIN_MLP hosts MPIRUN   the same, but each rank has a host of its own
       parallel_test.py TRAIN_MLP no-mpi
"""
import json
import os
import subprocess
import sys
import unittest

sys.dont_write_bytecode = True
from generated_test import IMAGES, SMALL, WithData  # noqa: E402

SKIPPED = 77  # The exit status of a test that cannot run here.


class Case(WithData):
    def start(self, *flags, ranks=0, **options):
        launcher = [MPIRUN, str(ranks)] if ranks else []
        return subprocess.run([*launcher, PROGRAM, self.folder, *SMALL, *flags],
                              capture_output=True, text=True, **options)

    def report(self, *flags, ranks=0):
        """A second rank's output would not be JSON."""
        result = self.start("--json", *flags, ranks=ranks)
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertNotIn("train-mlp", result.stderr)
        return json.loads(result.stdout)

    def check_equals_one_device(self, batch, devices, ranks=0):
        # Small batches need a small rate, or training is chaotic and rounding errors grow.
        common = ["--batch", str(batch), "--lr", "0.02"]
        expected = self.report(*common)
        eager = self.report(*common, "--devices", str(devices), ranks=ranks)
        self.assertEqual(len(eager["losses"]), len(expected["losses"]))
        for loss, wanted in zip(eager["losses"], expected["losses"]):
            self.assertAlmostEqual(loss, wanted, delta=1e-5)
        self.assertEqual(eager["test_accuracy"], expected["test_accuracy"])
        captured = self.report(*common, "--devices", str(devices), "--program", ranks=ranks)
        self.assertEqual(captured["losses"], eager["losses"])
        self.assertEqual(captured["test_accuracy"], eager["test_accuracy"])


class Alone(Case):
    def test_one_device(self):
        self.check_equals_one_device(batch=20, devices=1)

    def test_even_shares(self):
        self.check_equals_one_device(batch=20, devices=2)

    def test_uneven_shares(self):
        self.check_equals_one_device(batch=7, devices=3)

    def test_empty_shares(self):
        self.check_equals_one_device(batch=1, devices=2)
        self.check_equals_one_device(batch=2, devices=4)

    def test_devices_count_from_the_first(self):
        self.assertEqual(self.report("--devices", "2", "--device", "cpu:5")["losses"],
                         self.report("--devices", "2")["losses"])


class Ranks(Case):
    def test_one_rank(self):
        self.check_equals_one_device(batch=20, devices=1, ranks=1)

    def test_uneven_shares(self):
        self.check_equals_one_device(batch=20, devices=1, ranks=3)

    def test_a_rank_with_an_empty_share(self):
        self.check_equals_one_device(batch=2, devices=1, ranks=3)

    def test_several_devices_in_each_rank(self):
        self.check_equals_one_device(batch=7, devices=2, ranks=2)

    def test_rank_0_alone_prints(self):
        self.assertEqual(self.start(ranks=2).stdout.count("test accuracy"), 1)
        self.assertEqual(self.start("--help", ranks=2).stdout.count("Trains a two-layer"), 1)

    def test_an_error_on_another_rank_is_shown_and_ends_the_run(self):
        result = self.start(":", "-np", "1", PROGRAM, self.folder / "absent", ranks=1)
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertRegex(result.stderr, f"train-mlp: rank 1: .*{IMAGES}")


class Hosts(Case):
    def test_uneven_shares(self):
        self.check_equals_one_device(batch=20, devices=1, ranks=3)

    def test_several_devices_on_each_host(self):
        self.check_equals_one_device(batch=7, devices=2, ranks=2)


class NoMpi(Case):
    def test_refuses_a_launcher(self):
        result = self.start(env={**os.environ, "OMPI_COMM_WORLD_RANK": "2"})
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertRegex(result.stderr, r"\Atrain-mlp: rank 2: .*this build has no MPI\n\Z")


if __name__ == "__main__":
    PROGRAM, mode = sys.argv[1:3]
    MPIRUN = sys.argv[-1]
    if mode == "hosts" and subprocess.run([MPIRUN, "1", "true"]).returncode == SKIPPED:
        sys.exit(SKIPPED)
    cases = {"alone": "Alone", "ranks": "Ranks", "hosts": "Hosts", "no-mpi": "NoMpi"}
    unittest.main(argv=[sys.argv[0], cases[mode]])

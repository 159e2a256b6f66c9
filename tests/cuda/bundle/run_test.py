"""Tests the logic of the bundle's `run`, with scripts that stand in for its programs."""
import pathlib
import re
import shutil
import subprocess
import tempfile
import unittest

PARTS = ["first", "tests", "nccl", "tools", "bench", "memcheck"]
TESTS = ["nccl", "stream", "tensor"]
NOTE_CALL = 'echo "${0##*/} $*" >>"$CALLS"; echo "output of ${0##*/}"'


class Run(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory(prefix="a bundle ")
        self.addCleanup(directory.cleanup)
        self.root = pathlib.Path(directory.name)
        self.logs = self.root / "the logs"
        shutil.copy(pathlib.Path(__file__).with_name("run"), self.root)
        for name in TESTS:
            self.script(f"tests/gpu_{name}_test")
        for name in ("eagervm-bench", "eagervm-replay", "compute-sanitizer", "python3"):
            self.script(f"bin/{name}")
        self.script("bin/gpu-probe", "echo cuda:0 is a stand-in")
        # It notes each limit, and gives a program that is meant to hang a short one.
        self.script("system/timeout", f"""
            [ "$1" != --kill-after ] || {{ echo $2 >>"$LIMITS"; shift 2; }}
            echo $1 >>"$LIMITS"; shift
            [ "$1" = "$HANGS" ] && limit=0.1 || limit=60
            exec {shutil.which("timeout")} $limit "$@" """)
        self.script("system/python3", "exit 1")

    def script(self, name, body=NOTE_CALL):
        path = self.root / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)

    def start(self, *arguments, hangs=""):
        for name in ("calls", "limits"):
            (self.root / name).write_text("")
        environment = {"PATH": f"{self.root}/system:/usr/bin:/bin", "TMPDIR": str(self.root),
                       "CUDA_HOME": str(self.root / "cuda"), "CALLS": str(self.root / "calls"),
                       "LIMITS": str(self.root / "limits"), "HANGS": hangs}
        return subprocess.run([self.root / "run", *arguments], env=environment, cwd=self.root,
                              capture_output=True, text=True, timeout=120)

    def lines(self, name):
        return (self.root / name).read_text().splitlines()

    def test_runs_everything_with_the_telling_checks_first(self):
        result = self.start("--logs", self.logs)
        self.assertEqual(result.returncode, 0, result.stderr)
        calls = self.lines("calls")
        self.assertRegex("\n".join(calls[:4]),
                         "gpu_stream_test.*\n.*cuda/launch/\n.*cuda/submit/\ngpu_tensor_test .kernels")
        programs = {call.split()[0] for call in calls}
        self.assertLessEqual({f"gpu_{name}_test" for name in TESTS}, programs)
        # Each tag that one step leaves out has a step of its own.
        for program, tags in re.findall(r"(?m)^(gpu_(?:stream|tensor)_test) (~\S+)",
                                        "\n".join(calls)):
            for tag in tags.split("~")[1:]:
                self.assertIn(f"{program} {tag} --durations yes", calls)
        self.assertEqual({path.stem for path in self.logs.iterdir()}, {*PARTS, "summary"})
        self.assertIn("skipped  nccl: traffic between members", result.stdout)

    def test_each_part_runs_alone_within_nine_minutes(self):
        self.start()
        whole, calls = self.lines("calls"), []
        for part in PARTS:
            self.assertEqual(self.start(part).returncode, 0)
            self.assertLess(sum(map(int, self.lines("limits"))), 9 * 60, part)
            calls += self.lines("calls")
        self.assertEqual(calls, whole)

    def test_a_failure_or_a_hang_fails_the_run_and_starves_nothing(self):
        self.script("tests/gpu_stream_test", "echo before the hang; exec sleep 100")
        self.script("bin/eagervm-bench", "echo a complaint >&2; exit 3")
        result = self.start("first", "--logs", "the logs", hangs="gpu_stream_test")
        self.assertEqual(result.returncode, 1)
        self.assertRegex((self.logs / "first.log").read_text(),
                         "(?s)before the hang.*a complaint.*output of gpu_tensor_test")
        self.assertRegex((self.logs / "summary.log").read_text(),
                         r"(?s)streams \(stopped after.*launch \(status 3\).*1 passed, 3 failed")

    def test_keeps_the_logs_of_earlier_runs(self):
        for _ in range(2):
            self.start("--logs", self.logs, "nccl")
        self.assertEqual(self.lines("the logs/nccl.log").count("output of gpu_nccl_test"), 2)

    def test_stops_without_a_gpu(self):
        self.script("bin/gpu-probe", "echo no GPU >&2; exit 1")
        self.assertEqual(self.start("--logs", self.logs).returncode, 1)
        self.assertEqual(self.lines("calls"), [])
        self.assertIn("no GPU", self.lines("the logs/summary.log"))

    def test_refuses_bad_arguments(self):
        for arguments in (["--logs"], ["first", "second"], ["--fast"]):
            result = self.start(*arguments)
            self.assertEqual((result.returncode, self.lines("calls")), (2, []))
            self.assertIn("usage: run", result.stderr)

    def test_finds_wheels_and_leaves_the_settings_of_cuda_alone(self):
        wheel = self.root / "site/nvidia/nccl/lib"
        wheel.mkdir(parents=True)
        self.script("system/python3", f"echo '{wheel.parents[1]}'")
        self.script("tests/gpu_nccl_test", "env")
        for arguments in (["nccl"], ["gpu_nccl_test"]):
            output = self.start(*arguments).stdout
            self.assertIn(f":{wheel}\n", output)
            self.assertNotRegex(output, "CUDA_MODULE_LOADING|CUDA_DEVICE_MAX_CONNECTIONS")

    def test_returns_the_status_of_a_command(self):
        self.assertEqual(self.start("sh", "-c", "exit 7").returncode, 7)


if __name__ == "__main__":
    unittest.main()

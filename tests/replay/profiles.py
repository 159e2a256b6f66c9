"""What the tests of Kineto profiles share. Each takes the arguments CLASS REPLAY."""
import json
import pathlib
import random
import subprocess
import sys
import tempfile
import unittest

HERE = pathlib.Path(__file__).resolve().parent
CASES = HERE / "cases"
MESON_SKIP = 77
CLASS, REPLAY = sys.argv[1:]
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def replay(*arguments):
    return subprocess.run([REPLAY, *map(str, arguments)], capture_output=True, text=True, timeout=120)


def case(*names):
    """The arguments for these cases' traces, each with its profile."""
    return [argument for name in names for argument in
            (*CASES.glob(name + ".et.json*"), "--profile", *CASES.glob(name + ".kineto.json*"))]


def event(category, name, start, duration, thread=1, **arguments):
    process = 0 if category in ("kernel", "gpu_memcpy", "cuda_sync") else 1
    return {"ph": "X", "cat": category, "name": name, "pid": process, "tid": thread, "ts": start,
            "dur": duration, "args": arguments}


def launched(number, at, start, duration, name="k", stream=7, thread=1):
    return [event("cuda_runtime", "cudaLaunchKernel", at, 2, thread, correlation=number),
            event("kernel", name, start, duration, stream, correlation=number)]


def step(start, duration, number=1):
    return event("user_annotation", f"ProfilerStep#{number}", start, duration)


def modelled_run(seed, host=1.0, load=1.0, device=1.0, queue=None):
    """The events of a random training loop. The scales give the truth for a what-if."""
    choose = random.Random(seed)
    events, ends, now = [], [], 0.0

    def launch(thread, name):
        nonlocal now
        start = now
        now += host * choose.uniform(5, 60)
        call = now
        if queue and len(ends) >= queue:
            now = max(now, ends[-queue])
        now += host * 2
        begins = max([now + 3, *ends[-1:]])
        ends.append(begins + device * choose.uniform(2, 400 if queue else 90))
        events.extend([event("cpu_op", name, start, now - start, thread),
                       event("cuda_runtime", "cudaLaunchKernel", call, now - call, thread,
                             correlation=len(ends)),
                       event("kernel", "k", begins, ends[-1] - begins, 7, correlation=len(ends))])

    for number in range(3):
        begun = now
        now += load * choose.uniform(100, 900)
        events.append(event("user_annotation", LOADER, begun, now - begun))
        for _ in range(600 if queue else 20):
            launch(1, "aten::mm")
        for _ in range(20):
            launch(2, "autograd::engine::evaluate_function: MmBackward0")
        launch(1, "aten::add_")
        if not queue:
            events.append(event("cuda_runtime", "cudaStreamSynchronize", now,
                                max(ends[-1] - now, 0) + 1))
            now = max(now, ends[-1]) + 1
        events.append(step(begun, now - begun, number))
    return events, max(now, ends[-1])


class WithFiles(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.folder = pathlib.Path(directory.name)

    def save(self, content, name="profile.json"):
        path = self.folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def profile(self, events, name="profile.json", **members):
        return self.save(json.dumps({**members, "traceEvents": events}, indent=1), name)

    def ask(self, *arguments):
        result = replay(*arguments, "--json")
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        return json.loads(result.stdout)

    def predict(self, *arguments):
        figures = self.ask("whatif", *arguments)["profile"]
        self.assertAlmostEqual(figures["replayed_us"], figures["observed_us"], delta=0.01)
        return figures["predicted_us"]

    def assert_refused(self, cause, *arguments, status=1):
        result = replay(*arguments)
        self.assertEqual((result.returncode, result.stdout, result.stderr.count("\n")), (status, "", 1))
        self.assertIn(cause, result.stderr)


def run_tests():
    unittest.main(argv=[sys.argv[0], CLASS])


def skip(reason):
    print(f"skipped: {reason}")
    sys.exit(MESON_SKIP)

"""Tests what eagervm-replay writes, and what it makes of a recorded program.

usage: files_test.py Outputs REPLAY EXAMPLES_DIR
       files_test.py Recorded REPLAY EXAMPLES_DIR TRAIN_MLP
"""
import itertools
import json
import os
import pathlib
import resource
import signal
import subprocess
import sys
import tempfile
import unittest
from xml.etree import ElementTree

HEADER = {"format": "eagervm-trace", "version": 1}
SVG = "{http://www.w3.org/2000/svg}"


def replay(*arguments):
    return subprocess.run([REPLAY, *arguments], capture_output=True, text=True)


class InFolder(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.folder = pathlib.Path(directory.name)

    def write(self, records, name="trace.jsonl"):
        path = self.folder / name
        lines = [HEADER, *records]
        path.write_text("".join(json.dumps(line) + "\n" for line in lines))
        return path

    def report(self, *arguments):
        result = replay(*arguments, "--json")
        self.assertEqual((result.returncode, result.stderr), (0, ""), result.stdout)
        return json.loads(result.stdout)


class Outputs(InFolder):
    def slices(self, *arguments):
        self.report("timeline", *arguments, "-o", self.folder / "out.json")
        events = json.loads((self.folder / "out.json").read_text())["traceEvents"]
        return [(event["pid"], event["name"], event["ts"], event["dur"], event["cat"])
                for event in events if event["ph"] == "X"]

    def picture(self, *arguments):
        self.report("timeline", *arguments, "-o", self.folder / "out.svg")
        return ElementTree.parse(self.folder / "out.svg")

    def test_observed_times_unless_streams_are_given(self):
        trace = self.write([{"op": "a", "start_us": 5, "end_us": 15},
                            {"op": "b", "start_us": 20, "end_us": 23}])
        self.assertEqual(self.slices(trace),
                         [(1, "a", 5, 10, "critical"), (1, "b", 20, 3, "instruction")])
        self.assertEqual([each[2] for each in self.slices(trace, "--streams", "1")], [0, 10])
        self.assertEqual([each[2] for each in self.slices(trace, "--streams", "2")], [0, 0])

    def test_what_has_no_times_is_reported(self):
        trace = self.write([{"op": "a", "start_us": 5, "end_us": 15}, {"op": "lost"}])
        report = self.report("timeline", trace, "-o", self.folder / "out.json")
        self.assertEqual(report["warnings"], ["left out 1 instruction without observed times"])

    def test_ranks_merge(self):
        traces = [self.write([{"op": "a", "writes": ["g"], "duration_us": time},
                              {"op": "sum", "writes": ["g"], "collective": True, "duration_us": 2}],
                             f"{time}.jsonl") for time in (1, 7)]
        self.assertEqual(self.slices(*traces),
                         [(1, "a", 0, 1, "instruction"), (1, "sum", 1, 8, "critical"),
                          (2, "a", 0, 7, "critical"), (2, "sum", 7, 2, "critical")])
        labels = [text.text for text in self.picture(*traces).iter(SVG + "text")]
        self.assertIn("rank 1 collectives 0", labels)

    def test_observed_ranks_need_not_match(self):
        traces = [self.write([{"op": "a", "collective": flag, "start_us": 0, "end_us": 1}],
                             f"{flag}.jsonl") for flag in (True, False)]
        command = ["timeline", *traces, "-o", self.folder / "out.json"]
        self.assertIn("do not match", self.report(*command)["warnings"][0])
        self.assertEqual(replay(*command, "--streams", "1").returncode, 1)

    def test_the_picture_marks_the_critical_path(self):
        picture = self.picture(self.write([{"op": "long", "duration_us": 10},
                                           {"op": "short", "duration_us": 3}]))
        elements = list(picture.getroot())
        legend = next(i for i, each in enumerate(elements) if each.text == "on the critical path")
        marked = [box[0].text for box in elements
                  if len(box) and box.get("fill") == elements[legend - 1].get("fill")]
        self.assertEqual(marked, ["1 long: 10 us"])

    def test_the_picture_stays_small(self):
        trace = self.write({"op": "a", "stream": f"s{i % 100}", "start_us": i, "end_us": i + 90}
                           for i in range(50000))
        labels = [text.text for text in self.picture(trace).iter(SVG + "text")]
        self.assertIn("61 more streams", labels)
        self.assertLess((self.folder / "out.svg").stat().st_size, 200000)

    def test_an_empty_trace_is_an_empty_picture(self):
        self.assertEqual(list(self.picture(self.write([])).iter(SVG + "title")), [])

    def test_names_stay_text(self):
        name = '</text><b a="&">\x1b[2J\uffff\u00e9'
        trace = self.write([{"op": name, "stream": name, "writes": [name], "site": name,
                             "start_us": 0, "end_us": 9},
                            {"op": name, "reads": [name], "start_us": 8, "end_us": 20}])
        self.assertEqual(self.report("analyze", trace, "--why", "2")["why"]["storage"], name)
        self.assertEqual(self.slices(trace)[0][1], name)
        self.assertIn('1 </text><b a="&">\\x1b[2J\ufffd\u00e9: 9 us',
                      [title.text for title in self.picture(trace).iter(SVG + "title")])
        for command in (["analyze"], ["analyze", "--why", "2"], ["check"],
                        ["whatif", "--scale", name + "=2"]):
            result = replay(*command, trace)
            self.assertIn("\\x1b[2J", result.stdout)
            self.assertNotIn("\x1b", result.stdout + result.stderr)

    def test_an_input_is_never_overwritten(self):
        trace = self.write([{"op": "a"}])
        before = trace.read_bytes()
        (self.folder / "link").symlink_to(trace)
        os.link(trace, self.folder / "hard")
        for command, name in itertools.product(("convert", "timeline"), ("link", "hard")):
            for inputs in ([trace], [EXAMPLES / "traces/tiny_views.et.json.gz", "--profile", trace]):
                result = replay(command, *inputs, "-o", self.folder / name)
                self.assertEqual(result.returncode, 1)
                self.assertIn("would overwrite an input", result.stderr)
        self.assertEqual(trace.read_bytes(), before)

    def test_a_failure_leaves_the_old_file(self):
        old = self.folder / "old.svg"
        old.write_text("old")
        for command in ("convert", "timeline"):
            self.assertEqual(replay(command, self.folder / "absent", "-o", old).returncode, 1)
            result = replay(command, self.write([{"op": "a"}]), "-o", self.folder / "no/out")
            self.assertEqual((result.returncode, result.stdout), (1, ""))
            self.assertIn("cannot write", result.stderr)
        self.assertEqual(old.read_text(), "old")

    def test_standard_output_gets_the_file_alone(self):
        trace = self.write([{"op": "a"}])
        (self.folder / "link").symlink_to("/dev/stdout")
        for output in ("/dev/stdout", self.folder / "link"):
            lines = replay("convert", trace, "-o", output).stdout.splitlines()
            self.assertEqual([json.loads(line) for line in lines], [HEADER, {"op": "a"}])

    def test_no_command_obeys_eagervm_trace(self):
        trace = self.write([{"op": "a", "duration_us": 1}], "run.jsonl")
        second = self.write([{"op": "a"}], "run.2.jsonl")
        before = {path: path.read_bytes() for path in (trace, second)}
        for command in (["whatif"], ["run"], ["run", "--timed"], ["timeline", "-o", os.devnull]):
            subprocess.run([REPLAY, *command, trace], check=True, stdout=subprocess.DEVNULL,
                           env={**os.environ, "EAGERVM_TRACE": str(trace)})
            self.assertEqual({path: path.read_bytes() for path in self.folder.iterdir()}, before)

    def test_a_report_is_not_appended_to_an_input(self):
        trace = self.write([{"op": "a"}])
        before = trace.read_bytes()
        with trace.open("a") as appended:
            result = subprocess.run([REPLAY, "analyze", trace], stdout=appended,
                                    stderr=subprocess.DEVNULL)
        self.assertEqual((result.returncode, trace.read_bytes()), (1, before))

    def test_an_output_may_have_a_long_name_or_be_a_link_to_nothing(self):
        trace = self.write([{"op": "a"}])
        (self.folder / "inner").mkdir()
        (self.folder / "inner/second").symlink_to("target")
        (self.folder / "first").symlink_to("inner/second")
        for name, written in (("x" * 255, "x" * 255), ("first", "inner/target")):
            self.report("convert", trace, "-o", self.folder / name)
            self.assertEqual(self.report("analyze", self.folder / written)["instructions"], 1)
        self.assertTrue((self.folder / "first").is_symlink())
        (self.folder / "loop").symlink_to("loop")
        self.assertEqual(replay("convert", trace, "-o", self.folder / "loop").returncode, 1)

    def test_an_output_keeps_its_mode(self):
        trace = self.write([{"op": "a"}])
        old = self.write([], "old.jsonl")
        for mode in (0o666, 0o600, 0o750):
            old.chmod(mode)
            self.report("convert", trace, "-o", old)
            self.assertEqual(old.stat().st_mode & 0o777, mode)

    def test_a_process_that_is_killed_while_it_writes_leaves_nothing(self):
        trace = self.write({"op": "a"} for _ in range(1000))
        old = self.write([], "old.jsonl")
        before = old.read_bytes()

        def limit_files():
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

        result = subprocess.run([REPLAY, "convert", trace, "-o", old], preexec_fn=limit_files)
        self.assertEqual(result.returncode, -signal.SIGXFSZ)
        self.assertEqual((set(self.folder.iterdir()), old.read_bytes()), ({trace, old}, before))

    def test_an_arrow_comes_from_each_stream_that_wrote_a_range(self):
        rows = [{"op": "a", "stream": f"s{i % 3}", "start_us": i, "end_us": i + 1,
                 "writes": [{"object": "x", "begin": i, "end": i + 1}]} for i in range(20)]
        read = {"op": "b", "stream": "s0", "reads": ["x"], "start_us": 20, "end_us": 21}
        self.report("timeline", self.write([*rows, read]), "-o", self.folder / "out.json")
        events = json.loads((self.folder / "out.json").read_text())["traceEvents"]
        self.assertEqual(sorted(event["ts"] for event in events if event["ph"] == "s"), [17, 19])

    def test_a_timeline_avoids_what_perfetto_drops(self):
        trace = self.write([{"op": "a\\", "start_us": 0.0006, "end_us": 1.0012},
                            {"op": "b", "start_us": 1.0012, "end_us": 2}])
        self.assertEqual([each[1:4] for each in self.slices(trace)],
                         [("a\\", 0.001, 1), ("b", 1.001, 0.999)])
        self.assertNotIn("\\\\", (self.folder / "out.json").read_text())


class Recorded(InFolder):
    def record(self, *flags):
        sys.path.append(str(EXAMPLES / "training"))
        sys.dont_write_bytecode = True
        from generated_test import SMALL, write_part

        for part in ("train", "t10k"):
            write_part(self.folder, part)
        trace = self.folder / "recorded.jsonl"
        subprocess.run([*TRAIN_MLP, self.folder, *SMALL, *flags], check=True,
                       stdout=subprocess.DEVNULL, env={**os.environ, "EAGERVM_TRACE": str(trace)})
        return trace

    def test_every_mode_passes_the_check_and_replays(self):
        for flags in ([], ["--program"], ["--devices", "2"]):
            with self.subTest(flags):
                trace = self.record(*flags)
                report = self.report("check", trace)
                self.assertGreater(report["checked"], 600)
                self.assertEqual((report["unchecked"], report["warnings"]), (0, []))
                self.assertTrue(self.report("run", trace)["verified"])
                self.assertGreater(self.report("whatif", trace)["scenarios"][0]["makespan_us"], 0)

    def test_one_altered_time_fails_the_check(self):
        trace = self.record()
        records = [json.loads(line) for line in trace.read_text().splitlines()][1:]
        instructions = [record for record in records if "op" in record]
        number = next(i + 1 for i, each in enumerate(instructions)
                      if i > 100 and each["op"] == "matmul")
        instructions[number - 1]["end_us"] += 1e9
        result = replay("check", self.write(records), "--json")
        self.assertEqual(result.returncode, 1)
        violation = json.loads(result.stdout)["violation"]
        self.assertEqual((violation["rule"], violation["earlier"]), ("conflict", number))

    def test_kernels_run(self):
        report = self.report("run", self.record(), "--kernels")
        self.assertTrue(report["verified"])
        self.assertGreater(report["kernels_run"], 600)
        self.assertEqual(report["kernels_run"] + report["kernels_not_run"], report["instructions"])
        self.assertLessEqual({each["reason"] for each in report["reasons"]},
                             {"not a built-in operator"})

    def test_kernels_that_cannot_run_say_why(self):
        def call(op, *shapes, dtype="f32", **attributes):
            inputs = [{"name": "x", "dtype": dtype, "shape": shape} for shape in shapes]
            return {"op": op, "inputs": inputs, "attributes": attributes}

        good = [call("add_", [2, 3], [3]), call("div", [64], [64], dtype="i32"),
                call("nonzero", [5, 5]), call("sum", [4, 4], axes=[1], keep_dims=True),
                call("full", shape=[3], value="inf"), call("matmul", [0, 3], [3, 2]),
                {**call("cast", [7], dtype="f16"), "attributes": {"dtype": "i64"}}]
        bad = {"not a built-in operator": call("aten::add", [1]),
               "needs other ranks or a program": call("all_reduce", [1]),
               "the arguments were not recorded": {"op": "add"},
               "the wrong number of inputs": call("add", [1]),
               "an input's type is unknown": call("relu", [1], dtype="f8"),
               "a shape is not valid": call("full", shape=[-1], value=0),
               "a tensor is over 256 MiB": call("relu", [2**40, 2**40]),
               "too much work": call("matmul", [8000, 8000], [8000, 8000]),
               "the inner sizes differ": call("matmul", [2, 3], [4, 2]),
               "no kernel for bool": call("exp", [1], dtype="bool"),
               "attribute value is missing or of the wrong type": call("fill", [1], value=[1])}
        report = self.report("run", self.write([*good, *bad.values()]), "--kernels")
        self.assertEqual({each["reason"]: each["first"] for each in report["reasons"]},
                         {reason: record["op"] for reason, record in bad.items()})
        self.assertEqual(report["kernels_run"], len(good))


if __name__ == "__main__":
    tests, REPLAY, examples, *TRAIN_MLP = sys.argv[1:]
    EXAMPLES = pathlib.Path(examples)
    unittest.main(argv=[sys.argv[0], tests])

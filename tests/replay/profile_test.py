"""Tests how eagervm-replay reads and explains Kineto profiles.

usage: profile_test.py Cases|Reading|Corpus REPLAY

Corpus needs third-party profiles that are kept beside the repository, and is skipped without them.
"""
import gzip
import json
import os
import pathlib
import subprocess
import sys

from profiles import (
    CASES,
    CLASS,
    HERE,
    LOADER,
    REPLAY,
    WithFiles,
    case,
    event,
    launched,
    modelled_run,
    replay,
    run_tests,
    skip,
    step,
)

CORPUS = HERE.parents[2] / "shared/profiles"


class Cases(WithFiles):
    def test_figures_and_verdicts(self):
        rows = {  # The observed time, the verdict, all work, its critical path, and whether streams help.
            "launch_bound": (4010, "host", 40, 10, False),
            "gpu_bound": (44, "device", 40, 10, True),
            "views_hidden": (1010, "device", 1000, 1000, False),
            "cuda_graph": (9020, "device", 9005, 9005, False),
            "compiled_cpu": (31000, "host", 31000, 31000, False),
            "wrapper_tensor": (210, "device", 200, 200, False),
            "group_order": (220, "communication", 210, 210, False),
            "fsdp_copy_in": (805, "device", 800, 800, False),
            "wait_tensor": (1200, "communication", 1200, 1200, False),
            "longer_profile": (90, "host", 50, 50, False)}
        for name, expected in rows.items():
            with self.subTest(name):
                report = self.ask("analyze", *case(name))
                rank = report["profile"]["ranks"][0]
                self.assertEqual((rank["observed_us"], rank["verdict"], report["total_us"],
                                  report["critical_path_us"], "streams" in str(report["advice"])), expected)
                self.assertEqual(sum(rank["breakdown_us"].values()), rank["observed_us"])
                self.assertEqual(report["warnings"], [])

    def test_the_verdict_comes_first(self):
        for arguments in (case("launch_bound"), [CASES / "launch_bound.kineto.json"]):
            text = replay("analyze", *arguments).stdout
            self.assertTrue(text.startswith("Bound by the host: 99% of 4.01 ms.\n"), text)
            self.assertNotIn("device twice as fast", text)

    def test_a_wait_is_exposed_communication(self):
        rank = self.ask("analyze", *case("wait_tensor"))["profile"]["ranks"][0]
        self.assertEqual(rank["breakdown_us"]["communication"], 1000)

    def test_a_dtensor_has_the_operands_of_its_local_tensors(self):
        report = self.ask("analyze", *case("dtensor0"))
        self.assertEqual(report["critical_path_instructions"], 17)
        self.assertNotIn("streams", str(report["advice"]))

    def test_a_straggler(self):
        figures = self.ask("whatif", *case("straggler0", "straggler1"))["profile"]
        self.assertEqual((figures["predicted_us"], figures["ranks"][0]["exposed_communication_us"],
                          figures["late_rank"], figures["late_us"]), (5220, 5100, 1, 5000))
        self.assertEqual(self.predict(*case("straggler0", "straggler1"), "--punctual-rank", 1), 220)

    def test_sends_pair_with_receives(self):
        for order in ("012", "201"):
            report = self.ask("whatif", *case(*("three_stages" + rank for rank in order)))
            self.assertEqual(report["scenarios"][0]["makespan_us"], 340)

    def test_a_stated_peer_decides_the_pair(self):
        def rank(number, *records):
            lines = [{"format": "eagervm-trace", "version": 1, "rank": number}, *records]
            return self.save("".join(json.dumps(line) + "\n" for line in lines), f"{number}.jsonl")

        def transfer(op, peer):
            return {"op": op, "peer": peer, "group": "g", "duration_us": 1}

        report = self.ask("whatif", rank(0, transfer("send", 2)), rank(1, transfer("recv", 2)),
                          rank(2, transfer("recv", 0), {"op": "f", "duration_us": 5}, transfer("send", 1)))
        self.assertEqual(report["scenarios"][0]["makespan_us"], 7)

    def test_a_trace_may_be_longer_than_its_profile(self):
        trace = json.loads((CASES / "longer_profile.et.json").read_text())
        trace["nodes"] += [{**node, "id": node["id"] + 10, "name": node["name"].replace("#2", "#3")}
                           for node in trace["nodes"]]
        report = self.ask("analyze", self.save(json.dumps(trace), "trace.json"),
                          "--profile", CASES / "longer_profile.kineto.json")
        self.assertEqual((report["total_us"], report["steps"]), (50, [2]))
        self.assertEqual(len(report["warnings"]), 1)
        self.assertIn("kept steps 2 to 2", report["warnings"][0])

    def test_broken_json_is_read_with_a_warning(self):
        for arguments, total in (
                ([CASES / "gpu_bound.et.json", "--profile", CASES / "profile_empty_value.kineto.json"], 40),
                ([CASES / "gpu_bound.et.json", "--profile", CASES / "profile_windows_tracename.kineto.json"], 40),
                ([CASES / "attr_comma.et.json", "--profile", CASES / "gpu_bound.kineto.json"], 40),
                (case("label_newline"), 1000)):
            report = self.ask("analyze", *arguments)
            self.assertEqual((report["total_us"], len(report["warnings"])), (total, 1))


class Reading(WithFiles):
    EVENTS = [step(1000, 500), event("cpu_op", "aten::mm", 1000.5, 20, note=0),
              *launched(1, 1010, 1015.25, 400.125)]

    def figures(self, content):
        report = self.ask("analyze", self.save(content))
        return report["profile"], report["warnings"]

    def test_the_spelling_changes_nothing(self):
        document = {"schemaVersion": 1, "traceEvents": self.EVENTS}
        text = json.dumps(document, indent=2)
        old_names = text
        for new, old in (("cpu_op", "Operator"), ("user_annotation", "Operator"),
                         ("cuda_runtime", "Runtime"), ("kernel", "Kernel")):
            old_names = old_names.replace(f'"{new}"', f'"{old}"')
        expected = self.figures(text)
        self.assertEqual((expected[0]["verdict"], expected[1]), ("device", []))
        for spelling in ("\ufeff" + text, text.replace("\n", "\r\n"), text.encode("utf-16"),
                         gzip.compress(text.encode()), json.dumps(document, separators=(",", ":")),
                         json.dumps(document, indent="\t", separators=(" , ", " : "), sort_keys=True),
                         json.dumps({"traceEvents": self.EVENTS[::-1]}), json.dumps(self.EVENTS, indent=1),
                         old_names.replace('"tid": 7', '"tid": "stream 7"').replace('"tid": 1', '"tid": "1"')):
            self.assertEqual(self.figures(spelling), expected)

    def test_what_pytorch_breaks_is_mended(self):
        text = json.dumps({"traceName": "x", "traceEvents": self.EVENTS})
        expected = self.figures(text)[0]
        for good, bad, warning in (
                ('"note": 0', '"note": ', "empty value"), ('"note": 0', '"note": 7,757576, "a": 1', "locale"),
                ("400.125", "400,125", "locale"), ("1015.25", "1.015,25", "locale"),
                ("1015.25", "1,015.25", "locale"), ('"note": 0', '"note": 1,234,567', "locale"),
                ('"note": 0', '"note": 0,', "extra comma"), ('"note": 0', ', "note": 0', "extra comma"),
                ('"note": 0', '"note": "{"a": "b", "c": 1}"', "unescaped"),
                ('"note": 0', '"note": N/A', "N/A"), ('"note": 0', '"note": "a\nb"', "line breaks"),
                ('"note": 0', '"note": ["", "say "hi""]', "unescaped"),
                ('"x"', r'"C:\Users\new\trace.json"', "backslashes")):
            with self.subTest(bad):
                figures, warnings = self.figures(text.replace(good, bad))
                self.assertEqual((figures, len(warnings)), (expected, 1))
                self.assertIn(warning, warnings[0])

    def test_the_profiler_without_kineto(self):
        events = [{"name": name, "ph": "X", "ts": start, "dur": 40, "tid": 1, "pid": "CPU functions", "args": {}}
                  for name, start in ((LOADER, 0), (LOADER, 40), ("aten::mm", 80))]
        figures, warnings = self.figures(json.dumps(events))
        self.assertEqual((figures["observed_us"], figures["verdict"], warnings), (120, "input", []))
        self.assertIn("stops early", self.figures(json.dumps(events)[:-9])[1][0])
        self.assert_refused("expected the end", "analyze", self.save(json.dumps(events) + "[]"))

    def test_what_cannot_be_used_is_left_out_with_a_warning(self):
        # Times count from a recent date, and are days or weeks.
        events = [{**each, "ts": each["ts"] + 2**38} for each in self.EVENTS]
        expected = self.figures(json.dumps(events))[0]
        for extra, warning in ((event("kernel", "k", 0, 0, 7), "whose time is 0"),
                               (event("kernel", "k", 2**38, 2**64 / 1000, 7), "lasts for years"),
                               (event("mtia_ccp_events", "job", 2**38, 9), "counts as the host's"),
                               ({**event("cuda_runtime", "cudaMalloc", 2**38 + 1100, 1), "pid": 2},
                                "several processes")):
            with self.subTest(warning):
                figures, warnings = self.figures(json.dumps([*events, extra]))
                self.assertEqual((figures, len(warnings)), (expected, 1))
                self.assertIn(warning, warnings[0])

    def test_a_profile_without_length_blames_no_device(self):
        self.assertEqual(self.figures(json.dumps([event("cpu_op", "f", 5, 0)]))[0]["verdict"], "host")

    def test_a_cut_file_gives_what_it_holds(self):
        text = json.dumps({"traceEvents": modelled_run(1)[0]})
        for content in (text[:len(text) // 2], gzip.compress(text.encode())[:-2000]):
            figures, warnings = self.figures(content)
            self.assertIn("stops early", warnings[0])
            self.assertTrue(0 < figures["ranks"][0]["device"]["activities"] < 123)

    def test_what_is_no_profile_gets_one_line(self):
        self.assert_refused("without operators", "analyze", self.profile([event("v8", "parse", 0, 1)]))
        self.assert_refused("limit of two years", "analyze",
                            self.profile([event("cpu_op", "f", 1, 1), event("cpu_op", "f", 1e15, 1)]))
        (self.folder / "empty").mkdir()
        self.assert_refused("has no profile", "analyze", self.folder / "empty")
        self.assert_refused("some of the files are profiles", "analyze", self.profile(self.EVENTS),
                            CASES / "gpu_bound.et.json")
        self.assert_refused("needs observed times", "whatif", CASES / "gpu_bound.et.json", "--host-scale", 2)

    def test_format_1_may_use_the_later_keys_for_other_things(self):
        old = (HERE.parent / "trace/version1.jsonl").read_text()
        more = '{"op": "f", "error": 1, "peer": "x"}\n{"event": "e", "role": 2, "start_us": 0, "end_us": 1}\n'
        before, after = (self.ask("analyze", self.save(text)) for text in (old, old + more))
        self.assertEqual((after["instructions"], after["failed_instructions"]), (before["instructions"] + 1, 0))


class Corpus(WithFiles):
    def test_every_profile_has_its_reference_figures(self):
        path = f"{pathlib.Path(REPLAY).resolve().parent}:{os.environ['PATH']}"
        result = subprocess.run([sys.executable, CORPUS / "check.py", CORPUS], capture_output=True, text=True,
                                env={**os.environ, "PATH": path})
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)

    def test_the_late_rank_of_eight(self):
        self.assertEqual(self.ask("analyze", CORPUS / "dlrm")["profile"]["late_rank"], 7)


if __name__ == "__main__":
    if CLASS == "Corpus" and not CORPUS.exists():
        skip(f"there are no profiles at {CORPUS}")
    run_tests()

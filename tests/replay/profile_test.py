"""Tests what eagervm-replay makes of Kineto profiles.

usage: profile_test.py Cases|Predictions|Reading|Timelines|Browser|Corpus REPLAY

Browser needs Chromium, and Corpus needs third-party profiles that are kept beside the repository.
Without them, each exits with the status that Meson takes for a skip.
"""
import gzip
import html
import json
import os
import pathlib
import random
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from xml.etree import ElementTree

HERE = pathlib.Path(__file__).resolve().parent
CASES = HERE / "cases"
CORPUS = HERE.parents[2] / "shared/profiles"
MESON_SKIP = 77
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


class Predictions(WithFiles):
    def test_the_model_that_was_run_again(self):
        for options, expected in (("--host-scale 0.25", 7239), ("--host-scale 3", 15783),
                                  ("--device-scale 0.25", 6771), ("--input-scale 0", 6771)):
            self.assertEqual(self.predict(CASES / "model_mixed.kineto.json.gz", *options.split()), expected)

    def test_random_runs_with_a_backward_thread_or_a_full_queue(self):
        for seed, queue in ((1, None), (2, None), (3, None), (4, 1024)):
            path = self.profile(modelled_run(seed, queue=queue)[0])
            for host, load, device in ((0.3, 1, 1), (3, 1, 1), (1, 0, 1), (1, 1, 0.1), (0.5, 2, 3)):
                with self.subTest(seed=seed, scales=(host, load, device)):
                    truth = modelled_run(seed, host, load, device, queue)[1]
                    predicted = self.predict(path, "--host-scale", host, "--input-scale", load,
                                             "--device-scale", device)
                    self.assertAlmostEqual(predicted, truth, delta=0.02 * truth)

    def test_launches_that_are_missing_are_inferred(self):
        # One launch in three is kept, or none. The runs are bound by the host, and by the device.
        for kept, device in ((3, 0.2), (1000, 0.2), (3, 1), (1000, 1)):
            path = self.profile([each for each in modelled_run(1, device=device)[0]
                                 if each["name"] != "cudaLaunchKernel" or each["args"]["correlation"] % kept == 0])
            for host, load, factor in ((0.5, 1, 1), (3, 1, 1), (1, 0, 1), (1, 1, 0.5), (1, 1, 3)):
                with self.subTest(kept=kept, device=device, scales=(host, load, factor)):
                    truth = modelled_run(1, host, load, device * factor)[1]
                    predicted = self.predict(path, "--host-scale", host, "--input-scale", load,
                                             "--device-scale", factor)
                    self.assertAlmostEqual(predicted, truth, delta=0.05 * truth)
            self.assertIn("has no launch", self.ask("analyze", path)["warnings"][0])

    def test_work_without_a_launch_outlasts_a_sync_that_is_removed(self):
        path = self.profile([step(0, 1012), event("kernel", "k", 10, 1000, 7),
                             event("cuda_runtime", "cudaDeviceSynchronize", 12, 998)])
        self.assertEqual(self.predict(path, "--without-syncs"), 1010)

    def test_a_launch_that_waits_for_the_graph_before_it_is_not_work(self):
        events, now = [], 0
        for i in range(6):
            end = max(now + 20, 5000 * i + 35)
            events += [step(now, end + 100 - now, i),
                       event("cuda_runtime", "cudaGraphLaunch", now, end - now, correlation=i),
                       *(event("kernel", "k", 30 + 5000 * i + 100 * k, 100, 7, correlation=i) for k in range(50))]
            now = end + 100
        self.assertAlmostEqual(self.predict(self.profile(events), "--device-scale", 0.5), 15030, delta=150)

    def test_a_graph_that_is_slow_to_launch_is_work(self):
        path = self.profile([*launched(1, 0, 2, 400), event("cuda_runtime", "cudaGraphLaunch", 2, 410, correlation=2),
                             *(event("kernel", "k", 412 + i, 1, 7, correlation=2) for i in range(200))])
        self.assertEqual(self.predict(path, "--device-scale", 0), 412)

    def test_freeing_memory_is_work_once_the_device_is_idle(self):
        path = self.profile([step(0, 1102), *launched(1, 0, 2, 100), event("cuda_runtime", "cudaFree", 2, 1100)])
        self.assertEqual(self.predict(path, "--host-scale", 0), 100)

    def test_work_that_the_profile_does_not_show_is_mentioned(self):
        for delay, mentioned in ((8000, True), (10, False)):
            path = self.profile([step(0, 100), *launched(1, 0, 2 + delay, 5000)])
            self.assertEqual("Up to 8 ms of the host's part may be" in replay("analyze", path).stdout, mentioned)

    def test_advice_tells_long_kernels_apart(self):
        name = "void at::native::vectorized_elementwise_kernel<4, at::native::(anonymous namespace)::Gelu, int>()"
        self.assertIn("  vectorized_elementwise_kernel<4, Gelu, int>() twice as fast",
                      replay("analyze", self.profile(launched(1, 0, 2, 100, name))).stdout)

    def test_a_folder_with_several_cycles_of_each_rank(self):
        for cycle in range(2):
            for rank, late in enumerate((0, 300)):
                begun = 90000 * cycle
                self.profile([step(begun, 200 + late, cycle),
                              *launched(1, begun + 98 + late, begun + 100 + late, 400 - late, "ncclKernel", 20)],
                             f"{rank}.{cycle ^ rank}.pt.trace.json", distributedInfo={"rank": rank})
        self.save("[[1, 2], [[3], [4]]]", "memory.json")
        figures = self.ask("analyze", self.folder)["profile"]
        self.assertEqual((len(figures["ranks"]), figures["late_rank"], figures["late_us"]), (4, 1, 600))
        self.assertEqual(self.predict(self.folder, "--punctual-rank", 1), 200)

    def test_advice_is_ranked_and_whatif_confirms_it(self):
        path = self.profile(modelled_run(5)[0])
        figures = self.ask("analyze", path)["profile"]
        gains = [each["gain_us"] for each in figures["advice"]]
        self.assertGreater(len(gains), 2)
        self.assertEqual(gains, sorted(gains, reverse=True))
        for each in figures["advice"]:
            self.assertGreater(each["gain_us"], 0)
            self.assertEqual(self.predict(path, *each["options"]), each["predicted_us"])
        path_time = sum(figures["critical_path"]["by_resource_us"].values())
        self.assertAlmostEqual(path_time, figures["observed_us"], delta=0.01)

    def test_the_critical_path_goes_through_a_launch_and_a_sync(self):
        path = self.profile([step(0, 600), *launched(1, 98, 105, 400),
                             event("cuda_runtime", "cudaDeviceSynchronize", 120, 385)])
        stretches = self.ask("analyze", path)["profile"]["critical_path"]["stretches"]
        self.assertEqual([(each["track"], each["after"], each["duration_us"]) for each in stretches],
                         [("thread 1", "order", 100), ("device 0 stream 7", "launch", 400),
                          ("thread 1", "sync", 95)])

    def test_a_recorded_event_orders_streams_even_where_it_held_nothing_up(self):
        path = self.profile([
            *launched(1, 0, 2, 100, "first"), event("cuda_runtime", "cudaEventRecord", 3, 1, correlation=2),
            event("cuda_runtime", "cudaStreamWaitEvent", 200, 1, correlation=3),
            event("cuda_sync", "Stream Wait Event", 200, 1, 8, correlation=3, wait_on_stream=7,
                  wait_on_cuda_event_record_corr_id=2),
            *launched(4, 202, 204, 50, "second", stream=8)])
        self.assertEqual(self.predict(path, "--scale", "fir*=10"), 1052)

    def test_a_graph_launch_moves_all_its_kernels(self):
        path = self.profile([step(0, 110), event("cuda_runtime", "cudaGraphLaunch", 100, 10, correlation=1),
                             *(event("kernel", "k", 110 + 50 * i, 50, 7, correlation=1) for i in range(4))])
        self.assertEqual(self.predict(path, "--host-scale", 0), 200)
        self.assertEqual(self.predict(path, "--scale", "cudaGraphLaunch=0.5"), 210)

    def test_a_copy_to_pageable_memory_blocks(self):
        path = self.profile([step(0, 1112), *launched(1, 0, 2, 1000),
                             event("cuda_runtime", "cudaMemcpyAsync", 2, 1010, correlation=2),
                             event("gpu_memcpy", "Memcpy DtoH (Device -> Pageable)", 1002, 10, 7, correlation=2)])
        self.assertEqual(self.predict(path, "--device-scale", 0.5), 607)

    def test_an_operator_on_a_cpu_is_scaled_with_what_it_calls(self):
        path = self.profile([event("cpu_op", "outer", 0, 100), event("cpu_op", "inner", 10, 40),
                             event("cpu_op", "other", 100, 100)])
        self.assertEqual(self.predict(path, "--scale", "inner=0.5"), 180)
        self.assertEqual(self.predict(path, "--scale", "outer=0"), 100)
        self.assert_refused("cannot scale 'absent'", "whatif", path, "--scale", "absent=2")
        self.assert_refused("expected a factor", "whatif", path, "--host-scale", "-1", status=2)

    def test_a_folder_of_ranks_whose_clocks_differ(self):
        for rank, (late, clock) in enumerate(((0, 0), (300, 70000), (100, 0))):
            events = [step(clock, 4000)]
            for i in range(4):
                start = clock + 1000 * i + 100 + late
                events += launched(i, start - 2, start, 400 - late, "ncclKernel_AllReduce", 20)
            self.profile(events, f"{9 - rank}.pt.trace.json", distributedInfo={"rank": rank})
        self.save("{}", "settings.json")
        report = self.ask("analyze", self.folder)
        self.assertEqual([each["rank"] for each in report["profile"]["ranks"]], [0, 1, 2])
        self.assertEqual((report["profile"]["late_rank"], report["profile"]["late_us"]), (1, 1200))
        self.assertIn("moved the clock of rank 1 by -70000 us", report["warnings"][0])

    def test_one_step(self):
        path = CASES / "model_mixed.kineto.json.gz"
        rank = self.ask("analyze", path, "--step", 2)["profile"]["ranks"][0]
        self.assertEqual((rank["observed_us"], rank["device"]["activities"]), (3157, 30))
        self.assertEqual(self.predict(path, "--step", 2, "--input-scale", 0), 2257)
        self.assert_refused("there is no step 9", "analyze", path, "--step", 9)

    def test_a_recorded_run_gets_a_verdict(self):
        lines = [{"format": "eagervm-trace", "version": 1},
                 {"event": "ProfilerStep#3", "start_us": 0, "end_us": 1000},
                 {"event": "DataLoader", "start_us": 0, "end_us": 700},
                 {"op": "a", "stream": "s", "writes": ["x"], "submit_us": 700, "start_us": 700, "end_us": 800},
                 {"op": "b", "stream": "t", "reads": ["x"], "submit_us": 710, "start_us": 800, "end_us": 990,
                  "error": "INTERNAL"},
                 {"event": "Wait", "role": "wait", "start_us": 720, "end_us": 990}]
        path = self.save("".join(json.dumps(line) + "\n" for line in lines), "run.jsonl")
        report = self.ask("analyze", path)
        self.assertEqual((report["profile"]["verdict"], report["steps"], report["failed_instructions"]),
                         ("input", [3], 1))
        self.assertEqual(self.predict(path, "--scale", "a=3", "--input-scale", 0), 500)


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


class Timelines(WithFiles):
    def slices(self, *arguments):
        self.ask("timeline", *arguments, "-o", self.folder / "out.json")
        events = json.loads((self.folder / "out.json").read_text())["traceEvents"]
        return [each for each in events if each["ph"] == "X"]

    def test_what_was_observed_is_the_default(self):
        for options, end in (([], 4010), (["--host-scale", 0.5], 2010.5), (["--streams", 4], 10)):
            slices = self.slices(*case("launch_bound"), *options)
            self.assertEqual(max(each["ts"] + each["dur"] for each in slices), end)

    def test_slices_nest_as_perfetto_needs(self):
        slices = self.slices(self.profile([event("cpu_op", "a\\", 0, 10), event("cpu_op", "b", 5, 6),
                                           *launched(1, 6, 20, 10), *launched(2, 8, 28, 10)]))
        self.assertEqual([(each["ts"], each["dur"]) for each in slices],
                         [(0, 10), (5, 5), (6, 2), (8, 2), (20, 10), (30, 8)])
        self.assertNotIn("\\\\", (self.folder / "out.json").read_text())

    def test_a_pool_gets_a_row_for_each_instruction_that_runs_at_once(self):
        lines = [{"format": "eagervm-trace", "version": 1},
                 *({"op": "f", "stream": "pool", "start_us": 4 * i, "end_us": 4 * i + 6} for i in range(4))]
        slices = self.slices(self.save("".join(json.dumps(line) + "\n" for line in lines)))
        self.assertEqual([each["tid"] for each in slices], [1, 2, 1, 2])

    def test_labels_stay_within_their_bars(self):
        svg = "{http://www.w3.org/2000/svg}"
        self.ask("timeline", CASES / "hostile_names.jsonl", "-o", self.folder / "out.svg")
        clips = ElementTree.parse(self.folder / "out.svg").findall(svg + "svg")
        self.assertGreater(len(clips), 3)
        for clip in clips:
            self.assertLessEqual(6.2 * len(clip[0].text or ""), float(clip.get("width")))

    def test_a_report_never_overwrites_a_rank(self):
        path = self.profile(Reading.EVENTS)
        self.assert_refused("would overwrite an input", "report", self.folder, "-o", path)


class Browser(WithFiles):
    # Appended to the page, this uses it as a person would, and writes down what it then shows.
    PROBE = """<script>
      const seen = {ranges: []}, plot = document.getElementById("timeline");
      const box = plot.getBoundingClientRect(), at = {clientX: box.right - 100, clientY: box.top + 12};
      const note = () => seen.ranges.push(document.getElementById("range").textContent);
      note();
      plot.dispatchEvent(new PointerEvent("pointermove", at));
      seen.hover = document.getElementById("hover").textContent;
      seen.pixel = [...plot.getContext("2d").getImageData(plot.width - 100, 9, 1, 1).data];
      seen.rows = rows.length;
      for (const id of ["in", "reset"]) { document.getElementById(id).click(); note(); }
      plot.dispatchEvent(new WheelEvent("wheel", {...at, deltaY: -100}));
      note();
      seen.verdict = document.getElementById("verdict").textContent;
      seen.path = document.getElementById("path").textContent;
      seen.intruders = document.querySelectorAll("img, marquee").length + (window.broken ?? 0);
      seen.requests = performance.getEntriesByType("resource").length;
      document.body.textContent = JSON.stringify(seen);
    </script>"""

    def test_the_page_works_and_names_stay_text(self):
        name = "</script><script>broken=1</script><!--<marquee>&amp;\"'"
        page = self.folder / "report.html"
        self.ask("report", self.profile([event("cpu_op", name, 0, 4000), event("user_annotation", "a", 0, 1.0006),
                                         event("user_annotation", "b", 1.0004, 9)], "<marquee>.json"), "-o", page)
        page.write_text(page.read_text() + self.PROBE)
        # Chromium's sandbox does not start as root, and the page is our own.
        shown = subprocess.run(["chromium", "--headless", "--no-sandbox", "--disable-gpu",
                                "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND",
                                "--disable-background-networking", f"--user-data-dir={self.folder}/browser",
                                "--window-size=1200,900", "--dump-dom", page.as_uri()],
                               capture_output=True, text=True, check=True, timeout=120).stdout
        seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", shown, re.S)[1]))
        self.assertEqual(seen["verdict"], "Bound by the host: 100% of 4 ms.")
        self.assertEqual(seen["ranges"][:3], ["4 ms from 0 us", "2 ms from 1 ms", "4 ms from 0 us"])
        self.assertTrue(seen["ranges"][3].startswith("2.866 ms from"), seen["ranges"])
        self.assertEqual(seen["hover"], "4 ms from 0 us, on the critical path: " + name)
        self.assertIn(name, seen["path"])
        self.assertEqual(seen["rows"], 2)
        self.assertEqual((seen["pixel"], seen["intruders"], seen["requests"]), ([242, 184, 128, 255], 0, 0))


class Corpus(WithFiles):
    def test_every_profile_has_its_reference_figures(self):
        path = f"{pathlib.Path(REPLAY).resolve().parent}:{os.environ['PATH']}"
        result = subprocess.run([sys.executable, CORPUS / "check.py", CORPUS], capture_output=True, text=True,
                                env={**os.environ, "PATH": path})
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)

    def test_the_late_rank_of_eight(self):
        self.assertEqual(self.ask("analyze", CORPUS / "dlrm")["profile"]["late_rank"], 7)


if __name__ == "__main__":
    tests, REPLAY = sys.argv[1:]
    if tests == "Browser" and not shutil.which("chromium"):
        print("skipped: chromium is not installed")
        sys.exit(MESON_SKIP)
    if tests == "Corpus" and not CORPUS.exists():
        print(f"skipped: there are no profiles at {CORPUS}")
        sys.exit(MESON_SKIP)
    unittest.main(argv=[sys.argv[0], tests])

"""Tests what eagervm-replay predicts from Kineto profiles.

usage: prediction_test.py Predictions REPLAY
"""
import json

from profiles import (
    CASES,
    WithFiles,
    event,
    launched,
    modelled_run,
    replay,
    run_tests,
    step,
)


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


if __name__ == "__main__":
    run_tests()

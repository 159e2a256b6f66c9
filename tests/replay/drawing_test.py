"""Tests the timelines and the HTML report that eagervm-replay draws from Kineto profiles.

usage: drawing_test.py Timelines|Browser REPLAY

Browser is skipped without Chromium.
"""
import html
import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

from profiles import (
    CASES,
    CLASS,
    WithFiles,
    case,
    event,
    launched,
    run_tests,
    skip,
    step,
)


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
        path = self.profile([step(0, 100), *launched(1, 10, 20, 30)])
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


if __name__ == "__main__":
    if CLASS == "Browser" and not shutil.which("chromium"):
        skip("chromium is not installed")
    run_tests()

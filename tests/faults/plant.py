"""Plants each fault in a copy of its file, and finds the first test that catches it.

What uses the copy is compiled and linked with the commands and the other objects of a build, whose
tests then load the new library. Each test is built when it is first needed, and must first pass on
a library that is made in the same way without the fault.
"""

import argparse
import functools
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from faults import FAULTS, ROOT, Fault

# The programs whose tests are tried, after the fault's own first choice.
PROGRAMS = {"vm_test", "vm_process_test", "tensor_test", "matmul_process_test", "simulation_test"}
# A test hangs if it takes this many times longer than without the fault, and at least this long.
HANG_FACTOR = 10
HANG_SECONDS = 10


class Build:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.rules = json.loads(subprocess.check_output(["ninja", "-C", folder, "-t", "compdb"]))
        tests = json.loads((folder / "meson-info/intro-tests.json").read_text())
        self.tests = {t["name"]: t for t in tests if Path(t["cmd"][0]).name in PROGRAMS}

    def ninja(self, *arguments: str) -> str:
        command = ["ninja", "-j", str(len(os.sched_getaffinity(0))), *arguments]
        result = subprocess.run(command, cwd=self.folder, stdout=subprocess.PIPE, text=True)
        if result.returncode != 0:
            sys.exit(result.stdout)
        return result.stdout

    def make_test(self, name: str) -> None:
        self.ninja(os.path.relpath(self.tests[name]["cmd"][0], self.folder))

    def users(self, file: str) -> list[dict[str, str]]:
        """The rules of the shared libraries' objects that are compiled from `file`, or with it."""
        rules = {r["output"]: r for r in self.rules if re.search(r"\.so\..*\.o$", r["output"])}
        path = os.path.relpath(ROOT / file, self.folder)
        records = self.ninja("-t", "deps", *rules).strip().split("\n\n")
        return [rules[record.partition(":")[0]] for record in records if path in record.split()]

    def make_library(self, file: str, text: str, into: Path) -> Path:
        """Makes the shared library that holds `file`, with `text` in its place."""
        rules = self.users(file)
        folders = {Path(rule["output"]).parent for rule in rules}
        if len(folders) != 1 or "-unity" in rules[0]["file"]:
            sys.exit(f"{self.folder} must build {file} into one shared library, without unity")
        library = str(folders.pop()).removesuffix(".p")
        link = next(rule["command"] for rule in self.rules if rule["output"] == library)
        made = into / re.search(r"-soname,(\S+)", link)[1]
        # The copy hides the original, and all its users are compiled as one file.
        copy = into / Path(file).relative_to("src")
        copy.parent.mkdir(parents=True)
        copy.write_text(text)
        sources = [(self.folder / rule["file"]).resolve() for rule in rules]
        unit = into / "unit.cc"
        unit.write_text("".join(f'#include "{s.relative_to(ROOT / "src")}"\n' for s in sources))
        output = rules[0]["output"]
        moved = {rule["output"]: [] for rule in rules} | {
            "-c": ["-iquote", str(into), "-w", "-c"],
            rules[0]["file"]: [str(unit)],
            output: [f"{unit}.o"],
            f"{output}.d": [f"{unit}.d"],
            library: [str(made)],
        }
        for command in (rules[0]["command"].removeprefix("ccache "), link):
            words = [new for word in shlex.split(command) for new in moved.get(word, [word])]
            if subprocess.run(words, cwd=self.folder).returncode != 0:
                sys.exit(f"{copy} does not build")
        return made

    def run(self, name: str, cases: str, library: Path, seconds: float) -> str | None:
        """Runs a test against `library`, and says how it failed, if it did."""
        test = self.tests[name]
        env = os.environ | test["env"]
        env["LD_LIBRARY_PATH"] = f"{library.parent}:{test['env'].get('LD_LIBRARY_PATH', '')}"
        loaded = subprocess.run(["ldd", test["cmd"][0]], env=env, capture_output=True, text=True)
        if f"=> {library} " not in loaded.stdout:
            if library.name in loaded.stdout:
                sys.exit(f"{name} does not load {library}:\n{loaded.stdout}")
            return None  # It does not use this library.
        command = [*test["cmd"][:-1], test["cmd"][-1] + cases] if cases else test["cmd"]
        with subprocess.Popen(
            [*command, *(["--abort"] if "--warn" in command else [])],  # Catch2's options.
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            how = "fails"
            try:
                output, _ = process.communicate(timeout=seconds)
            except subprocess.TimeoutExpired:
                how = "hangs"
                process.terminate()  # Catch2 then names the test case.
                try:
                    output, _ = process.communicate(timeout=HANG_SECONDS)
                except subprocess.TimeoutExpired:
                    process.kill()
                    output, _ = process.communicate()
        if process.returncode == 0:
            return None
        case = re.search(r"^-{79}\n(.*?)\n-{79}$", output.decode(errors="replace"), re.M | re.S)
        return f'{name} {how}: "{" ".join(case[1].split())}"' if case else f"{name} {how}"


@functools.cache
def sound_library(build: Build, file: str, work: Path) -> Path:
    return build.make_library(file, (ROOT / file).read_text(), work / "unchanged" / file)


@functools.cache
def seconds_to_pass(build: Build, name: str, cases: str, library: Path) -> float:
    build.make_test(name)
    start = time.monotonic()
    if failure := build.run(name, cases, library, build.tests[name]["timeout"]):
        sys.exit(f"without any fault, {failure}")
    return time.monotonic() - start


def first_catch(build: Build, fault: Fault, work: Path) -> str | None:
    build.make_test(fault.first)  # And so the library.
    faulty = build.make_library(fault.file, fault.planted(), work / fault.name)
    sound = sound_library(build, fault.file, work)
    tries = [(fault.first, fault.cases), *((name, "") for name in (fault.first, *build.tests))]
    for name, cases in dict.fromkeys(tries):
        patience = max(HANG_SECONDS, HANG_FACTOR * seconds_to_pass(build, name, cases, sound))
        if failure := build.run(name, cases, faulty, patience):
            return failure
    return None


def main() -> int:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("build", type=Path, help="a build folder without unity")
    parser.add_argument("names", nargs="*", metavar="fault", help="default: all")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {fault.name for fault in FAULTS}:
        parser.error(f"no such fault: {', '.join(sorted(unknown))}")
    faults = [fault for fault in FAULTS if fault.name in arguments.names or not arguments.names]
    build = Build(arguments.build)
    caught = 0
    with tempfile.TemporaryDirectory() as work:
        for fault in faults:
            if fault.first not in build.tests:
                sys.exit(f"{build.folder} has no test {fault.first}")
            catch = first_catch(build, fault, Path(work))
            print(f"{fault.name:35} {catch or 'MISSED'}", flush=True)
            caught += catch is not None
    print(f"{caught} of {len(faults)} faults caught")
    return 0 if caught == len(faults) else 1


if __name__ == "__main__":
    sys.exit(main())

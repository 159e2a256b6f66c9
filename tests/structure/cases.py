"""Checks that the Meson tests leave out no case of a Catch2 program.  usage: cases.py BUILD_DIR

Each tag that a Meson test names must match a case. Each case must be selected by one of its program's
Meson tests, unless one of them excludes a tag of its with `~`, which shows that this is meant.
"""

import functools
import json
import re
import subprocess
import sys
from pathlib import Path

from sources import finish

# The options that the tests pass, each with one value.
OPTIONS = {"--order", "--warn"}
# The program that self_test.py plants its faults with.
SAMPLE = "sample_cases"


@functools.cache
def listing_options(program):
    """How a program lists its cases, which differs in Catch2 2 and 3. None if it has no Catch2."""
    content = program.read_bytes() if program.is_file() else b""
    if not content.startswith(b"\x7fELF") or b"--list-tests" not in content:
        return None
    if b"--list-test-names-only" in content:
        return ["--list-test-names-only"]
    return ["--list-tests", "--verbosity", "quiet"]


@functools.cache
def cases_of(program, *selection):
    # Catch2 2 exits with the number of cases, so only a signal shows a failure.
    command = [program, *listing_options(program), *selection]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode < 0:
        sys.exit(f"{program.name} cannot list its cases")
    return set(result.stdout.splitlines())


def selections_in(build):
    """For each Catch2 program, its Meson tests with the arguments that select their cases."""
    selections = {}
    for target in json.loads((build / "meson-info/intro-targets.json").read_text()):
        program = Path(target["filename"][0])
        if target["type"] == "executable" and target["name"] != SAMPLE and listing_options(program):
            selections[program] = []
    for test in json.loads((build / "meson-info/intro-tests.json").read_text()):
        words = test["cmd"]
        for index, word in enumerate(words):
            if (build / word) not in selections:
                continue
            pairs = zip(words[index:], words[index + 1 :])
            selection = [after for before, after in pairs if not OPTIONS & {before, after}]
            # A script that is given the program and no tag may run any part of it, or none.
            if index == 0 or "[" in "".join(selection):
                selections[build / word].append((test["name"], selection))
    return selections


def faults_of(program, tests):
    left_out = set(cases_of(program, "*,[.]"))
    for name, selection in tests:
        selected = cases_of(program, *selection)
        left_out -= selected
        if not selected:
            yield f"{name} selects no case"
        for excluded, tag in re.findall(r"(~?)(\[.*?\])", " ".join(selection)):
            if not cases_of(program, tag):
                yield f"{name} names {tag}, which no case of {program.name} has"
            if excluded:
                left_out -= cases_of(program, tag)
    for case in sorted(left_out):
        yield f"no test runs this case of {program.name}: {case}"


def main():
    selections = selections_in(Path(sys.argv[1]).resolve())
    faults = [fault for program, tests in selections.items() for fault in faults_of(program, tests)]
    finish(faults, len(selections), "programs")


if __name__ == "__main__":
    main()

"""Checks that each public header compiles alone, twice over and without a warning.

A header that includes another anyway gains nothing from coming after it. So one compilation checks
a whole chain of headers, each of which includes the one before.
"""

import argparse
import functools
import shlex
import subprocess
import tempfile
from pathlib import Path

from sources import files_in, finish, includes_of

FLAGS = ["-std=c++20", "-Wall", "-Wextra", "-Werror"]
# Most of the time would go into this header, so it is precompiled for those that include it.
COSTLY = "absl/status/status.h"


@functools.cache
def reached_by(folder, name):
    """What the header includes, itself or through other headers of `folder`."""
    direct = {header for _, header in includes_of(folder / name)}
    return direct.union(*(reached_by(folder, h) for h in direct if (folder / h).is_file()))


def chains_of(folder, names):
    chains = []
    for name in sorted(names, key=lambda name: len(reached_by(folder, name))):
        reached = reached_by(folder, name)
        for chain in chains:
            if chain[-1] in reached and (COSTLY in reached) == is_costly(folder, chain):
                chain.append(name)
                break
        else:
            chains.append([name])
    return chains


def is_costly(folder, chain):
    return COSTLY in reached_by(folder, chain[0])


def system_flags(packages):
    """With -isystem, since those libraries' warnings are not ours."""
    if not packages:
        return []
    text = subprocess.check_output(["pkg-config", "--cflags", *packages], text=True)
    return ["-isystem" + flag[2:] if flag[:2] == "-I" else flag for flag in shlex.split(text)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--package", action="append", default=[], help="a pkg-config name")
    parser.add_argument("--absent", action="append", default=[], help="skips what includes this")
    parser.add_argument("folder", type=Path)
    parser.add_argument("compiler", nargs=argparse.REMAINDER)
    args = parser.parse_args()

    command = [*args.compiler, f"-I{args.folder}", *system_flags(args.package), *FLAGS]
    names, faults = [], []
    for path in files_in(args.folder):
        name = str(path.relative_to(args.folder))
        if absent := [header for _, header in includes_of(path) if header in args.absent]:
            print(f"{name} is skipped: this build has no {absent[0]}")
        else:
            names.append(name)

    with tempfile.TemporaryDirectory() as scratch:
        prelude = Path(scratch) / "prelude.h"
        prelude.write_text(f"#include <{COSTLY}>\n")
        if any(is_costly(args.folder, [name]) for name in names):
            subprocess.run([*command, "-x", "c++-header", prelude], check=True)

        def compiles(chain):
            check = [*command, "-fsyntax-only", "-x", "c++", "-"]
            if is_costly(args.folder, chain):
                check += ["-include", prelude]
            source = "".join(f"#include <{name}>\n" * 2 for name in chain)
            return subprocess.run(check, input=source, text=True, check=False).returncode == 0

        for chain in chains_of(args.folder, names):
            if not compiles(chain):
                culprits = [name for name in chain if not compiles([name])] or chain[:1]
                faults += [f"{name} does not compile alone" for name in culprits]
    finish(faults, len(names), "headers")


if __name__ == "__main__":
    main()

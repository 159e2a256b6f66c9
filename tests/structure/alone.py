"""Checks that each public header compiles alone, twice over and without a warning."""

import argparse
import shlex
import subprocess
import tempfile
from pathlib import Path

from sources import files_in, finish, includes_of

FLAGS = ["-std=c++20", "-Wall", "-Wextra", "-Werror"]
# Most of the time would go into these headers. One of them is precompiled for each header that
# includes it anyway, so it hides nothing.
COSTLY = ["eagervm/tensor/tensor.h", "absl/status/statusor.h"]


def reaches(folder, path, wanted):
    """Whether `path` includes `wanted`, itself or through other headers of `folder`."""
    names = [name for _, name in includes_of(path)]
    return wanted in names or any(
        reaches(folder, folder / name, wanted) for name in names if (folder / name).is_file()
    )


def precompiled(command, header, folder):
    prelude = folder / Path(header).name
    if not prelude.exists():
        prelude.write_text(f"#include <{header}>\n")
        subprocess.run([*command, "-x", "c++-header", prelude, "-o", f"{prelude}.gch"], check=True)
    return prelude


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
    faults, count = [], 0
    with tempfile.TemporaryDirectory() as scratch:
        for path in files_in(args.folder):
            name = path.relative_to(args.folder)
            if absent := [header for _, header in includes_of(path) if header in args.absent]:
                print(f"{name} is skipped: this build has no {absent[0]}")
                continue
            count += 1
            check = [*command, "-fsyntax-only", "-x", "c++", "-"]
            if costly := next((c for c in COSTLY if reaches(args.folder, path, c)), None):
                check += ["-include", precompiled(command, costly, Path(scratch))]
            source = f"#include <{name}>\n" * 2
            if subprocess.run(check, input=source, text=True, check=False).returncode != 0:
                faults.append(f"{name} does not compile alone")
    finish(faults, count, "headers")


if __name__ == "__main__":
    main()

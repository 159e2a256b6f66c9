"""Builds the contenders' programs, and finds them."""

import ctypes.util
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]


def _target(name: str) -> str:
    return f"bench/peers/peer-{name}"


def _info(folder: Path, what: str) -> list[dict[str, Any]]:
    path = folder / "meson-info" / f"intro-{what}.json"
    return list(json.loads(path.read_text())) if path.exists() else []


def _prefix(folder: Path) -> str:
    options = {option["name"]: option["value"] for option in _info(folder, "buildoptions")}
    return str(options.get("peers_prefix", ""))


def _found(folder: Path, wanted: list[str]) -> list[str]:
    targets = {target["name"] for target in _info(folder, "targets")}
    return [name for name in wanted if f"peer-{name}" in targets]


def existing(folder: Path, wanted: list[str]) -> dict[str, Path]:
    return {name: folder / _target(name) for name in wanted if (folder / _target(name)).exists()}


def build(folder: Path, prefix: Path | None, wanted: list[str]) -> dict[str, Path]:
    """Returns the programs that are up to date. One that does not compile is left out."""
    ninja = ["ninja", "-j", str(len(os.sched_getaffinity(0))), "-C", str(folder)]
    setup = ["meson", "setup", str(folder), str(ROOT), "-Dtools=enabled"]
    if prefix:
        setup.append(f"-Dpeers_prefix={prefix}")
    if not (folder / "build.ninja").exists():
        subprocess.run(setup, stdout=sys.stderr, check=True)
    else:
        subprocess.run([*ninja, "build.ninja"], stdout=sys.stderr, check=True)
        # What was missing may have been installed since.
        if _found(folder, wanted) != wanted or (prefix and str(prefix) != _prefix(folder)):
            subprocess.run([*setup, "--reconfigure"], stdout=sys.stderr, check=True)

    def compiles(*names: str) -> bool:
        command = [*ninja, "-k", "0", *map(_target, names)]
        return subprocess.run(command, stdout=sys.stderr, check=False).returncode == 0

    names = _found(folder, wanted)
    if names and not compiles(*names):
        names = [name for name in names if compiles(name)]
    return {name: folder / _target(name) for name in names}


def find_mimalloc(folder: Path, prefix: Path | None) -> str | None:
    where = prefix or _prefix(folder)
    if where and (library := Path(where) / "lib" / "libmimalloc.so").exists():
        return str(library)
    return ctypes.util.find_library("mimalloc")

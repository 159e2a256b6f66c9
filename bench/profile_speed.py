#!/usr/bin/env python3
"""Measures eagervm-replay on a Kineto profile that is repeated to make it longer.

usage: profile_speed.py REPLAY PROFILE COPIES [PYTHON]

PYTHON is an interpreter that has HolisticTraceAnalysis, which is then measured on the same file. Times
are processor seconds, user and system together. PROFILE has PyTorch's own layout, plain or gzip.
"""
import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HTA = """import sys
from hta.trace_analysis import TraceAnalysis
TraceAnalysis(trace_dir=sys.argv[1]).get_temporal_breakdown(visualize=False)"""
# A copy is ten seconds after the one before it, and has ids and steps of its own.
NUMBERS = re.compile(r'("ts": |"correlation": |"id": |"External id": |ProfilerStep#)(\d+)')


def write_copies(profile: Path, copies: int, path: Path) -> None:
    data = profile.read_bytes()
    text = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode()
    start = text.index("[", text.index('"traceEvents"')) + 1
    end = json.JSONDecoder(strict=False).raw_decode(text, start - 1)[1] - 1
    parts = NUMBERS.split(text[start:end].rstrip())
    steps = [100 if key.startswith("Profiler") else 10**7 for key in parts[1::3]]
    numbers = [int(number) for number in parts[2::3]]
    with path.open("w") as out:
        out.write(text[:start])
        for copy in range(copies):
            parts[2::3] = [str(number + copy * step) for number, step in zip(numbers, steps)]
            out.write(("," if copy else "") + "".join(parts))
        out.write(text[end:])


def measure(label: str, command: list[str], megabytes: float) -> None:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{label} failed")
    seconds = usage.ru_utime + usage.ru_stime
    print(f"{label}: {megabytes:.0f} MB in {seconds:.2f} s, {megabytes / seconds:.0f} MB/s, "
          f"{usage.ru_maxrss * 1024 / 1e6:.0f} MB of memory", flush=True)


def main() -> None:
    if len(sys.argv) not in (4, 5):
        sys.exit(__doc__)
    replay, profile, copies, *python = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rank0.json"
        # A child's peak memory starts at its parent's, so the file is written by another process.
        if (writer := os.fork()) == 0:
            write_copies(Path(profile), int(copies), path)
            os._exit(0)
        os.waitpid(writer, 0)
        megabytes = path.stat().st_size / 1e6
        for command in ("analyze", "whatif"):
            measure(command, [replay, command, str(path)], megabytes)
        if python:
            measure("HolisticTraceAnalysis", [python[0], "-c", HTA, folder], megabytes)


if __name__ == "__main__":
    main()

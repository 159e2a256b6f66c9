"""Trains on Fashion-MNIST at the defaults, and compares with a reference run.

usage: reference_test.py EXPECTED_JSON DATA_DIR SANITIZERS [LAUNCHER...] TRAIN_MLP [FLAG...]
"""
import json
import pathlib
import subprocess
import sys

SKIPPED = 77


def skip(reason):
    print(f"skipped: {reason}")
    sys.exit(SKIPPED)


def main(expected_path, folder, sanitizers, *command):
    if sanitizers != "none":
        skip("the whole data set takes too long under a sanitizer")
    for path in (expected_path, folder):
        if not pathlib.Path(path).exists():
            skip(f"{path} is absent")
    expected = json.loads(pathlib.Path(expected_path).read_text())
    actual = json.loads(subprocess.check_output([*command, folder, "--json"]))

    if len(actual["losses"]) != len(expected["losses"]):
        sys.exit(f"{len(actual['losses'])} losses, not {len(expected['losses'])}")
    # Rounding differences grow as training goes on, so later losses are not comparable.
    error = max(abs(a - b) for a, b in zip(actual["losses"][:100], expected["losses"]))
    print(f"the first 100 losses differ by at most {error:.1e}")
    print(f"test accuracy {actual['test_accuracy']}, expected {expected['test_accuracy']}")
    if error > 1e-4 or abs(actual["test_accuracy"] - expected["test_accuracy"]) > 0.005:
        sys.exit("the run does not match the reference")


if __name__ == "__main__":
    main(*sys.argv[1:])

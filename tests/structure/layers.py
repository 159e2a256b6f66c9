"""Checks that each file includes only its own layer and earlier ones.  usage: layers.py ROOT"""

import os
import sys
from pathlib import Path

from sources import files_in, finish, includes_of

# Each layer, with its folders and files. The longest match decides, and a file with none is a fault.
# A name that ends in "/*" stands for the files directly in that folder.
LAYERS = {
    "common": ["src/pch", "src/*", "include/eagervm/*", "include/eagervm/internal"],
    "vm/base": ["src/vm/base"],
    "vm/errors": ["src/vm/errors"],
    "vm/run": ["src/vm/run"],
    "vm/order": ["src/vm/order"],
    "vm/threads": ["src/vm/threads"],
    "vm/api": ["src/vm/api"],
    "tensor/memory": ["src/tensor/memory", "include/eagervm/tensor/memory.h"],
    "tensor/ops": ["src/tensor/ops", "include/eagervm/tensor", "include/eagervm/tensor.h"],
    "tensor/comm": ["src/tensor/comm", "include/eagervm/comm"],
    "tensor/global": ["src/tensor/global", "include/eagervm/global", "include/eagervm/comm.h"],
    "tensor/program": ["src/tensor/program", "include/eagervm/program", "include/eagervm/program.h"],
    "tensor": ["src/tensor/*"],
    "trace": ["src/trace"],
    "profile": ["src/profile"],
    "backend": [
        "src/backend",
        "include/eagervm/cuda",
        "include/eagervm/mpi.h",
        "include/eagervm/nccl.h",
    ],
    "tools": ["src/replay", "src/framework", "bench"],
    "torch": ["src/torch"],
    # Neither of these is installed, and nothing that is may include them.
    "examples": ["docs/examples"],
    "comparison": ["bench/peers"],
}

ORDER = list(LAYERS)
LAYER_AT = {place: layer for layer, places in LAYERS.items() for place in places}
# All that an embedder may take from src: it is only the annotations.
MUTEX = Path("src/mutex.h")


def layer_of(path):
    places = [path, path.parent / "*", *path.parents]
    return next((LAYER_AT[str(place)] for place in places if str(place) in LAYER_AT), None)


def resolve(root, path, delimiter, name):
    """None for another project's header."""
    folders = [path.parent] if delimiter == '"' else []
    for folder in [*folders, "include", "src", "bench"]:
        candidate = Path(os.path.normpath(Path(folder, name)))
        if (root / candidate).is_file():
            return candidate
    return None


def faults_of(root, path):
    layer = layer_of(path)
    if layer is None:
        yield f"{path} is in no layer"
        return
    for delimiter, name in includes_of(root / path):
        target = resolve(root, path, delimiter, name)
        if target is None:
            continue
        other = layer_of(target)
        if path.parts[0] == "include" and target.parts[0] != "include":
            yield f"{path} is public, and includes the private {target}"
        elif layer == "torch" and other != layer and target.parts[0] != "include" and target != MUTEX:
            yield f"{path} is an embedder, and includes the private {target}"
        elif other is None or ORDER.index(other) > ORDER.index(layer):
            yield f"{path} ({layer}) includes {target} ({other or 'no layer'})"


def main():
    root = Path(sys.argv[1])
    paths = [
        p.relative_to(root) for top in ("include", "src", "bench") for p in files_in(root / top)
    ]
    finish([fault for path in paths for fault in faults_of(root, path)], len(paths), "files")


if __name__ == "__main__":
    main()

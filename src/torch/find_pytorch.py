"""usage: find_pytorch.py DIR   Prints the installed PyTorch's version and library folder.

It also makes DIR a folder of PyTorch's headers alone. In a conda environment they lie beside another
abseil than the one that eagervm is built with.
"""
import os
import sys
from pathlib import Path

os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
try:
    import torch
except ImportError:
    sys.exit("torch-eagervm is built against the PyTorch that is installed. Install that first.")

package = Path(torch.__file__).parent
links = Path(sys.argv[1])
links.mkdir(exist_ok=True)
for name in ("ATen", "c10", "caffe2", "fmt", "pybind11", "torch"):
    (links / name).unlink(missing_ok=True)
    for folder in (package / "include" / name, Path(sys.base_prefix) / "include" / name,
                   package.parent / "pybind11" / "include" / name):
        if folder.is_dir():
            (links / name).symlink_to(folder)
            break
print(torch.__version__, package / "lib", sep="\n")

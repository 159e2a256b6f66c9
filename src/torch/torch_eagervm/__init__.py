"""The PyTorch device "evm", which runs operators asynchronously on eagervm."""
import atexit
import functools
import warnings
from importlib import resources


@functools.cache
def register() -> None:
    """Adds the device to PyTorch, which calls this while it is being imported."""
    import torch
    from torch.utils import backend_registration

    if obstacle := _find_obstacle():  # An exception here would make `import torch` fail.
        warnings.warn(f"There is no evm device, because {obstacle}", stacklevel=1)
        return

    from . import composites, evm

    backend_registration.rename_privateuse1_backend("evm")
    torch._register_device_module("evm", evm)
    backend_registration.generate_methods_for_privateuse1_backend(for_storage=True)
    composites.register()
    atexit.register(evm._finish_backlog)


def _find_obstacle() -> str | None:
    import torch

    built_for = resources.files(__name__).joinpath("pytorch_version").read_text().strip()
    if built_for != torch.__version__:
        return f"torch-eagervm was built for PyTorch {built_for}. Install it again from its source."
    if (other := torch._C._get_privateuse1_backend_name()) != "privateuseone":
        return f"{other} has taken PyTorch's one place for an added device."
    if torch.cuda.device_count() != 0:  # Autograd would no longer order the GPU's streams.
        return "PyTorch has one accelerator at a time. Hide the GPUs with an empty CUDA_VISIBLE_DEVICES."
    return None

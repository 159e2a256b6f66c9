"""Holds evm to the CPU's results and gradients on the float32 samples of PyTorch's operator database.

Each sample is also tried in place and with `out`. It runs twice, since an operator's first call with
some sizes may wait, and later ones do not.
The script fails on a wrong value, or if an operator raises that op_db_unsupported.txt does not list.
"""
import argparse
import faulthandler
import itertools
import sys
import warnings
from collections import Counter
from pathlib import Path

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

# Their values are whatever the memory held.
UNINITIALIZED = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}
# PyTorch wants these arguments on the CPU, whatever the device.
ON_HOST = {"tensor_split": 1}


def copy_to(device, value):
    """Keeps a tensor's strides and offset, and the rest of its storage."""
    if isinstance(value, torch.device) or (isinstance(value, str) and value == "cpu"):
        return type(value)(device)
    if not isinstance(value, torch.Tensor):
        return value
    if value.layout != torch.strided:
        return value.detach().to(device, copy=True).requires_grad_(value.requires_grad)
    storage = value.untyped_storage().clone().to(device=torch.device(device))
    copy = torch.empty(0, dtype=value.dtype, device=device)
    return copy.set_(storage, value.storage_offset(), value.shape, value.stride()).requires_grad_(value.requires_grad)


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


@torch.no_grad()
def call_with_out(op, args, kwargs):
    """Passes empty tensors, which the operator must resize."""
    out = tree_map(lambda tensor: tensor.new_empty(0), op.op(*args, **kwargs))
    op.op(*args, **kwargs, out=out if isinstance(out, torch.Tensor) else tuple(out))
    return out


def run(op, form, sample, device):
    args, kwargs = tree_map(lambda value: copy_to(device, value), ([sample.input, *sample.args], sample.kwargs))
    if (index := ON_HOST.get(op.name)) is not None and isinstance(args[index], torch.Tensor):
        args[index] = args[index].cpu()
    inputs = tensors_in((args, kwargs))
    # These copies are ordered with the operator only if it declares what it writes.
    before = [tensor.detach().clone() for tensor in inputs]
    torch.manual_seed(0)
    if form == "in place":  # A leaf cannot be changed in place.
        result = op.inplace_variant(args[0].clone(), *args[1:], **kwargs)
    else:
        result = call_with_out(op, args, kwargs) if form == "out" else op.op(*args, **kwargs)
    after = [tensor.detach().clone() for tensor in inputs]
    outputs = [tensor for tensor in tensors_in(sample.output_process_fn_grad(result)) if tensor.requires_grad]
    leaves = [tensor for tensor in inputs if tensor.requires_grad]
    gradients = []
    if outputs and leaves:
        generator = torch.Generator().manual_seed(0)
        weights = [torch.randn(out.shape, dtype=out.dtype, generator=generator).to(out.device) for out in outputs]
        gradients = torch.autograd.grad(outputs, leaves, weights, allow_unused=True)
    if op.name in UNINITIALIZED:
        result = torch.zeros_like(result)
    everything = {"result": result, "before": before, "after": after, "gradients": gradients}
    return {name: [leaf.detach().cpu() if isinstance(leaf, torch.Tensor) else leaf for leaf in tree_leaves(part)
                   if leaf is not None] for name, part in everything.items()}


def judge(op, dtype, most_samples, calls):
    """Returns "right", "raises", "wrong" or "no sample", and why. Adds to the counts in `calls`."""
    verdict = "no sample", ""
    torch.manual_seed(0)
    samples = op.sample_inputs("cpu", dtype, requires_grad=dtype in op.supported_backward_dtypes("cpu"))
    forms = ["plain"] + ["in place"] * (op.inplace_variant is not None) + ["out"] * op.supports_out
    for sample, form in itertools.product(itertools.islice(samples, most_samples), forms):
        if form == "in place" and sample.broadcasts_input:
            continue
        try:
            expected = run(op, form, sample, "cpu")
        except Exception:
            calls["raised on the CPU"] += 1
            continue
        calls["compared"] += 1
        for _ in range(2):
            try:
                actual = run(op, form, sample, "evm")
                torch.accelerator.synchronize()
            except Exception as error:
                verdict = "raises", f"{type(error).__name__}: {str(error).splitlines()[0][:160]}"
                break
            try:
                torch.testing.assert_close(actual, expected, equal_nan=True)
            except AssertionError as error:
                return "wrong", f"{' '.join(str(error).split())[:300]} for {form}, {sample.summary()}"
            if verdict[0] == "no sample":
                verdict = "right", ""
    return verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, help="at most this many samples of each operator")
    parser.add_argument("--every", type=int, help="with the named operators, one in this many of the others")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    dtype = getattr(torch, options.dtype)
    faulthandler.enable()
    warnings.simplefilter("ignore")
    lines = Path(__file__).with_name("op_db_unsupported.txt").read_text().splitlines()
    unsupported = {line for line in lines if line and not line.startswith("#")}
    operators = [op for op in op_db if dtype in op.supported_dtypes("cpu")]
    if unknown := set(options.names) - {op.full_name for op in operators}:
        parser.error(f"no such operator: {', '.join(sorted(unknown))}")
    every = options.every or (0 if options.names else 1)
    counts, calls, failed = Counter(), Counter(), False
    for index, op in enumerate(operators):
        if op.full_name in options.names or (every and index % every == 0):
            verdict, why = judge(op, dtype, options.samples, calls)
            counts[verdict] += 1
            unexpected = verdict == "wrong" or (verdict == "raises") != (op.full_name in unsupported)
            failed |= unexpected
            if unexpected or verdict != "right":
                print("UNEXPECTED " * unexpected + f"{op.full_name}: {verdict} {why}", flush=True)
    share = counts["right"] / counts.total()
    print(f"{counts['right']} of {counts.total()} operators are right ({share:.1%}): {dict(counts)}; calls: {dict(calls)}")
    return failed or (every == 1 and share < 0.95)


if __name__ == "__main__":
    sys.exit(main())

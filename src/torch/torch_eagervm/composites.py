"""Operators for which PyTorch expects an accelerator to have kernels that the CPU lacks."""
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

_library = torch.library.Library("aten", "IMPL")


def _on_cpu(operator: Callable[..., Any]) -> Callable[..., Any]:
    """Waits, and runs the CPU's own layer on copies. Autograd follows the copies."""
    def run(*args: Any) -> Any:
        return tree_map_only(Tensor, lambda result: result.to("evm"), operator(*tree_map_only(Tensor, Tensor.cpu, args)))
    return run


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm_cell(input_gates: Tensor, hidden_gates: Tensor, cell: Tensor, input_bias: Tensor | None = None,
               hidden_bias: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    gates = _biased(hidden_gates, hidden_bias) + _biased(input_gates, input_bias)
    admit, forget, candidate, output = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return output.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(input_gates: Tensor, hidden_gates: Tensor, hidden: Tensor, input_bias: Tensor | None = None,
              hidden_bias: Tensor | None = None) -> tuple[Tensor, Tensor]:
    input_reset, input_update, input_new = _biased(input_gates, input_bias).chunk(3, 1)
    hidden_reset, hidden_update, hidden_new = _biased(hidden_gates, hidden_bias).chunk(3, 1)
    new = (input_new + hidden_new * (hidden_reset + input_reset).sigmoid()).tanh()
    return (hidden - new) * (hidden_update + input_update).sigmoid() + new, new


def register() -> None:
    aten = torch.ops.aten
    kernels: dict[str, Callable[..., Any]] = {
        "lstm.input": _on_cpu(aten.lstm.input),
        "lstm.data": _on_cpu(aten.lstm.data),
        "gru.input": _on_cpu(aten.gru.input),
        "gru.data": _on_cpu(aten.gru.data),
        "_thnn_fused_lstm_cell": _lstm_cell,
        "_thnn_fused_gru_cell": _gru_cell,
        # TransformerEncoder asks this before it turns a padded batch into a nested tensor.
        "_nested_tensor_from_mask_left_aligned": lambda batch, mask: False,
    }
    for name, kernel in kernels.items():
        for key in ("AutogradPrivateUse1", "PrivateUse1"):
            _library.impl(name, kernel, key)

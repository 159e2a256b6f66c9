"""What a program sees of the device. It runs on real threads, and under simulation seeds."""
import contextlib
import copy
import functools
import io
import os
import pickle
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

threaded = pytest.mark.skipif("EAGERVM_TORCH_SIMULATION_SEED" in os.environ, reason="a simulation has one thread")


def same_as_on_cpu(program):
    """Makes a test of a function of the device. The second run finds the plans that the first has made."""
    def test(*args, **kwargs):
        results = []
        for device in ("cpu", "evm", "evm"):
            torch.manual_seed(0)
            results.append(program(device, *args, **kwargs))
        for result in results[1:]:
            torch.testing.assert_close(result, results[0], check_device=False, rtol=1e-4, atol=1e-5)
        torch.accelerator.synchronize()
    return test


class Apply(nn.Module):
    def __init__(self, layer, call):
        super().__init__()
        self.layer, self.call = layer, call

    def forward(self, x):
        return self.call(self.layer, x)


def packed(layer, x):
    sequence = nn.utils.rnn.pack_padded_sequence(x, [8, 8, 7, 5, 3, 3, 2, 1])
    return nn.utils.rnn.pad_packed_sequence(layer(sequence)[0])[0]


MODELS = {
    "mlp": lambda: nn.Sequential(nn.Linear(8, 600), nn.GELU(), nn.Dropout(0.3), nn.Linear(600, 600), nn.Linear(600, 2)),
    "cnn": lambda: nn.Sequential(nn.Conv1d(8, 6, 3), nn.BatchNorm1d(6), nn.ReLU(inplace=True), nn.MaxPool1d(2)),
    "transformer": lambda: nn.TransformerEncoderLayer(8, 2, 16),
    "attention": lambda: nn.TransformerEncoderLayer(8, 2, 16, dropout=0),
    "checkpoint": lambda: Apply(MODELS["mlp"](), lambda layer, x: checkpoint(layer, x, use_reentrant=False)),
    "lstm": lambda: Apply(nn.LSTM(8, 4, 2), lambda layer, x: layer(x)[0]),
    "packed_lstm": lambda: Apply(nn.LSTM(8, 4), packed),
    "gru": lambda: Apply(nn.GRU(8, 4, bidirectional=True), lambda layer, x: layer(x)[0]),
    "packed_gru": lambda: Apply(nn.GRU(8, 4), packed),
    "lstm_cell": lambda: Apply(nn.LSTMCell(8, 4), lambda layer, x: layer(x[1], layer(x[0]))[0]),
    "gru_cell": lambda: Apply(nn.GRUCell(8, 4), lambda layer, x: layer(x[1], layer(x[0]))),
}
OPTIMIZERS = {
    "sgd": lambda parameters: torch.optim.SGD(parameters, 0.05, momentum=0.9),
    "adam": lambda parameters: torch.optim.Adam(parameters, eps=1e-3),
    "fused_adamw": lambda parameters: torch.optim.AdamW(parameters, eps=1e-3, fused=True),
    "rmsprop": lambda parameters: torch.optim.RMSprop(parameters, 1e-3, eps=1e-3, foreach=False),
}


@pytest.mark.parametrize(("model", "optimizer"), [(name, "sgd") for name in MODELS] +
                         [(model, name) for model in ("mlp", "cnn") for name in OPTIMIZERS if name != "sgd"])
def test_training(model, optimizer):
    @same_as_on_cpu
    def train(device):
        network = MODELS[model]().to(device)
        update = OPTIMIZERS[optimizer](network.parameters())
        for _ in range(3):
            update.zero_grad()
            (network(torch.randn(8, 8, 8).to(device)) - 1).square().mean().backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1)
            update.step()
        with torch.inference_mode():
            return network.state_dict(), network.eval()(torch.randn(8, 8, 8).to(device))
    train()


def program_test(program):
    def test():
        same_as_on_cpu(program)()
    return test


@program_test
def test_views_share_their_storage(device):
    x = torch.arange(24.0, device=device).view(4, 6)
    before, column = x * 1, x[:, 1]
    x.t()[1].mul_(10)
    x[2:] += x[:2]
    x.view(torch.int32)[0, 0] = 0x3F800000
    return before, column, x.unfold(1, 2, 2).sum(-1), torch.view_as_complex(x.view(12, 2)).conj().imag * 1


@program_test
def test_out_arguments_and_resizing(device):
    x, out = torch.arange(6.0, device=device), torch.empty(0, device=device)
    torch.add(x, 1, out=out)
    torch.mul(out, out, out=out)
    view = x[:2]
    x.resize_(1000)[6:] = 7
    x[0] = 5
    return out, x, view, torch.sort(-x[:6], out=(out.new_empty(0), out.new_empty(0, dtype=torch.long)))


@program_test
def test_sizes_that_depend_on_data(device):
    results = []
    for limit in (1, 4, 2):
        x = torch.arange(6, device=device)
        mask = x < limit
        results += [x[mask], mask.nonzero(), x.masked_select(mask), x.clamp(max=limit).unique(),
                    x.repeat_interleave(mask.long()), torch.arange(limit + 0.5, device=device)]
    return results


@program_test
def test_random_numbers_are_those_of_the_cpu(device):
    slow = torch.ones(200, 200, device=device).mm(torch.ones(200, 200, device=device))
    results = [F.dropout(slow), torch.randn(5), torch.randn(5, device=device), torch.multinomial(slow, 2)]
    state = torch.get_device_module(device).get_rng_state() if device == "evm" else torch.get_rng_state()
    results.append(torch.randperm(9, device=device))
    torch.set_rng_state(state)
    results += [torch.randperm(9, device=device), torch.rand(3, generator=torch.Generator(device).manual_seed(7), device=device)]
    return results


@program_test
def test_host_memory_may_change_after_the_call(device):
    buffer, scalar, index = np.zeros(4, np.float32), torch.zeros(()), torch.zeros(1, dtype=torch.long)
    table, rows = torch.arange(4.0, device=device), []
    for value in range(3):
        buffer[:], index[0] = value, value
        scalar.fill_(value)
        rows += [torch.from_numpy(buffer).to(device, non_blocking=True) * 2, table * scalar, table[index]]
    return rows


@program_test
def test_an_operator_keeps_the_default_dtype_of_its_call(device):
    x = torch.arange(4, device=device)
    single = x / 3
    torch.set_default_dtype(torch.float64)
    try:
        double = x / 3
    finally:
        torch.set_default_dtype(torch.float32)
    return single, double


@pytest.mark.parametrize("change", [lambda: setattr(torch.backends.mkldnn, "enabled", True),
                                    lambda: torch.backends.nnpack.set_flags(True),
                                    lambda: torch.set_float32_matmul_precision("highest"),
                                    lambda: torch.use_deterministic_algorithms(False)])
@threaded
def test_a_change_of_a_setting_waits_for_earlier_kernels(change):
    x = torch.eye(900, device="evm")
    x @ x @ x
    change()
    assert torch.accelerator.current_stream().query()


def test_a_failure_does_not_keep_a_setting_from_being_restored():
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        result = failing()
    assert torch.backends.mkldnn.enabled
    with pytest.raises(RuntimeError, match="out of bounds"):
        result.cpu()


def test_deterministic_mode_fills_new_memory():
    torch.use_deterministic_algorithms(True)
    try:
        tensors = [torch.empty(3, device="evm"), torch.empty_strided((3,), (1,), device="evm"),
                   torch.ones(2, device="evm").resize_(5)[2:]]
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(tensor.isnan().all() for tensor in tensors)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@program_test
def test_a_padded_batch_passes_through_an_encoder(device):
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval().to(device)
    padding = torch.tensor([[False, False, False], [False, False, True]]).to(device)
    with torch.no_grad():
        return encoder(torch.randn(2, 3, 8).to(device), src_key_padding_mask=padding)[~padding]


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
@program_test
def test_function_transforms(device):
    x = torch.randn(3, 4).to(device)

    def function(row):
        return (row.sin() * row.sum()).softmax(0)
    return torch.vmap(torch.func.jacrev(function))(x), torch.func.hessian(function)(x[0])


@torch.library.custom_op("eagervm_test::positive", mutates_args=("count",), device_types="cpu")
def positive(x: torch.Tensor, count: torch.Tensor) -> torch.Tensor:
    count += 1
    return torch.from_numpy(x.numpy()[x.numpy() > 0])


@program_test
def test_another_library_s_operator_waits_and_runs(device):
    count = torch.zeros(1, device=device)
    return [positive(torch.arange(4.0, device=device) - shift, count) for shift in range(3)], count


def test_moving_a_module_keeps_its_parameters():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    weight = model[1].weight = model[0].weight
    for device in ("evm", "cpu"):
        model.to(device)
        assert model[0].weight is weight and model[1].weight is weight and weight.device.type == device


def saved_and_loaded(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=not options)


@pytest.mark.parametrize("duplicate", [saved_and_loaded, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value)),
                                       lambda value: saved_and_loaded(value, _use_new_zipfile_serialization=False)])
def test_saving_and_loading(duplicate):
    x = torch.ones(300, 300, device="evm")
    x = x @ x
    loaded = duplicate({"x": x, "row": x[1], "none": x[:0].clone()})
    x.zero_()
    assert loaded["x"].device == x.device and loaded["none"].shape == (0, 300)
    assert loaded["x"].eq(300).all() and loaded["row"].tolist() == [300] * 300


@pytest.mark.parametrize("size", [4, 40_000])
def test_autograd_notices_a_foreach_update(size):
    x, weight = torch.ones(size, device="evm", requires_grad=True), torch.ones(size, device="evm")
    y = (x * weight).sum()
    torch._foreach_add_([weight], 1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_results_do_not_depend_on_the_schedule():
    def run():
        torch.manual_seed(0)
        x = torch.randn(700, 700, device="evm")
        return torch.stack([F.dropout(x[:rows] @ x).tanh().sum() for rows in (3, 60, 700)])
    first = run()
    assert all(torch.equal(first, run()) for _ in range(3))


def failing():
    """The call returns, and the operator fails."""
    return torch.ones(3, device="evm").gather(0, torch.full((3,), 9).to("evm"))


@pytest.mark.parametrize("read", [torch.Tensor.cpu, torch.Tensor.tolist, torch.nonzero, lambda x: x.sum().item(),
                                  lambda x: torch.accelerator.synchronize(), lambda x: torch.evm.Stream().synchronize(),
                                  lambda x: torch.evm.current_stream().record_event().synchronize()])
def test_a_failure_is_raised_once_at_the_next_read(read):
    result = failing() + 1
    with pytest.raises(RuntimeError, match=r"index 9 is out of bounds.*aten::gather"):
        read(result)
    torch.accelerator.synchronize()
    with pytest.raises(RuntimeError, match="no value, because aten::gather failed"):
        result.cpu()


def test_each_later_event_raises_a_failure():
    failing()
    events = [torch.evm.current_stream().record_event() for _ in range(2)]
    with pytest.raises(RuntimeError, match="out of bounds"):
        events[1].synchronize()


def test_working_out_a_layout_does_not_swallow_a_failure():
    index = torch.zeros(13, dtype=torch.int32, device="evm")
    for make in (lambda: torch.zeros(3, device="evm"), failing):  # The first makes the plans.
        index += make().sum().int()
    with pytest.raises(RuntimeError, match="out of bounds"):
        torch.ones(2, 5, device="evm")[index, index.new_zeros(1, dtype=torch.long)].cpu()


@pytest.mark.parametrize("loop", ["zero first", "zero last", "zero in place", "step anyway", "closure"])
@pytest.mark.parametrize("labels", [(99, 1, 2, 3), (1, 2, 99, 3, 99, 4)])
def test_any_loop_goes_on_after_a_bad_label(loop, labels):
    @same_as_on_cpu
    def train(device):
        model, x, caught = nn.Linear(16, 10).to(device), torch.randn(8, 16).to(device), []
        # A momentum would decay in a failed step, unless that is the first.
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9 * (labels[0] == 99), foreach=True)

        def backward(label):
            loss = F.cross_entropy(model(x), torch.full((8,), label).to(device))
            loss.backward()
            return loss
        for label in labels:
            try:
                if loop in ("zero last", "step anyway"):
                    backward(label).item()
                elif loop == "closure":
                    optimizer.zero_grad()
                    optimizer.step(functools.partial(backward, label)).item()
                else:
                    optimizer.zero_grad(set_to_none=loop == "zero first")
                    loss = backward(label)
                    optimizer.step()
                    loss.item()
            except IndexError:
                caught.append(label)
                if loop != "step anyway":
                    continue
            if loop in ("zero last", "step anyway"):
                optimizer.step()
                optimizer.zero_grad()
        return model.state_dict(), caught
    train()


def test_gradients_accumulate_past_a_bad_batch():
    @same_as_on_cpu
    def accumulate(device):
        model, x = nn.Linear(16, 10).to(device), torch.randn(8, 16).to(device)
        for label in (99, 1, 99, 2):
            with pytest.raises(IndexError) if label == 99 else contextlib.nullcontext():
                loss = F.cross_entropy(model(x), torch.full((8,), label).to(device))
                loss.backward()
                loss.item()
        return model.weight.grad, model.bias.grad
    accumulate()


def test_training_goes_on_after_a_bad_label():
    @same_as_on_cpu
    def train(device):
        model, x, caught = nn.Linear(16, 10).to(device), torch.randn(8, 16).to(device), []
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for label in (1, 2, 99, 3, 99, 4):
            try:
                optimizer.zero_grad()
                loss = F.cross_entropy(model(x), torch.full((8,), label).to(device))
                loss.backward()
                optimizer.step()
                loss.item()
            except IndexError as error:
                assert device == "cpu" or "aten::nll_loss" in str(error)
                caught.append(label)
        return model.state_dict(), caught
    train()


@pytest.mark.parametrize("bad_step", [0, 2])
def test_adam_goes_on_after_a_bad_label(bad_step):
    model, x, losses = nn.Linear(16, 10).to("evm"), torch.randn(8, 16).to("evm"), []
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    for step in range(10):
        with pytest.raises(IndexError) if step == bad_step else contextlib.nullcontext():
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x), torch.full((8,), 99 if step == bad_step else 1).to("evm"))
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    assert len(losses) == 9 and losses[-1] < losses[0] / 2


@pytest.mark.parametrize("compute", [lambda x: F.pad(x, (1, 1)), lambda x: x.double(), lambda x: x.abs(),
                                     lambda x: torch.empty(3, device="evm").copy_(x), lambda x: x.repeat(2),
                                     lambda x: F.one_hot(x.long(), 4), lambda x: torch.zeros_like(x).add_(x)])
def test_what_was_never_computed_cannot_be_read(compute):
    compute(torch.ones(3, device="evm"))
    with pytest.raises(RuntimeError, match="out of bounds"):
        result = None
        result = compute(failing())
        torch.accelerator.synchronize()
    if result is not None:  # Otherwise the operator itself had to read.
        with pytest.raises(RuntimeError, match="no value"):
            result.cpu()


def test_a_result_whose_own_update_fails_cannot_be_read():
    F.one_hot(torch.tensor([1, 2]).to("evm"), 4)
    result = F.one_hot(torch.tensor([1, 9]).to("evm"), 4)
    for message in ("out of bounds", "no value, because aten::scatter_"):
        with pytest.raises(RuntimeError, match=message):
            result.cpu()


def test_a_tensor_is_kept_if_it_is_older_than_the_failure_that_it_depends_on():
    failing()
    weight = torch.ones(3, device="evm").add_(torch.ones(3, device="evm"))
    weight += failing()
    with pytest.raises(RuntimeError, match="out of bounds"):
        torch.accelerator.synchronize()
    assert weight.tolist() == [2, 2, 2]


def test_using_what_has_no_value_raises_at_once_and_loses_nothing():
    result = failing()
    with pytest.raises(RuntimeError, match="out of bounds"):
        result.cpu()
    weight = torch.ones(3, device="evm").add_(torch.ones(3, device="evm"))
    with pytest.raises(RuntimeError, match="no value, because aten::gather failed"):
        weight += result
    assert weight.tolist() == [2, 2, 2]


@pytest.mark.parametrize("update", [lambda x, n: x.index_put_((torch.tensor([n]).to("evm"),), x[0] + 0),
                                    lambda x, n: x.fill_(n)])
def test_a_failed_update_does_not_lose_its_tensor(update):
    x = torch.ones(3, dtype=torch.uint8, device="evm")
    update(x, 1)
    update(x, 999)
    doubled = x * 2
    with pytest.raises((IndexError, RuntimeError), match="out of bounds|overflow"):
        x.cpu()
    assert x.tolist() == [1, 1, 1]
    with pytest.raises(RuntimeError, match="no value"):
        doubled.cpu()


@pytest.mark.parametrize("overwrite", [lambda x: x.fill_(2), lambda x: x.copy_(torch.full((3,), 2.0)),
                                       lambda x: torch._foreach_copy_([x], [x.new_full((3,), 2)])])
def test_an_overwrite_gives_a_value_again(overwrite):
    overwrite(torch.ones(3, device="evm"))
    early, late, updated = failing(), failing(), failing()
    updated = torch.ones(3, device="evm").add_(updated)
    overwrite(early)
    with pytest.raises(RuntimeError, match="out of bounds"):
        torch.accelerator.synchronize()
    overwrite(late)
    overwrite(updated)
    assert early.tolist() == late.tolist() == updated.tolist() == [2, 2, 2]


@pytest.mark.parametrize(("call", "error", "message"), [
    (lambda x: x.add_(x[:2] * 2), RuntimeError, "must match the size.*aten::add_"),
    (lambda x: x @ x[:2], RuntimeError, "aten::dot"),
    (lambda x: x + torch.ones(3), RuntimeError, "same device.*aten::add"),
    (lambda x: x.to_sparse(), NotImplementedError, "aten::_to_sparse"),
    (lambda x: torch.ops.aten._fused_dropout(x, 0.5), NotImplementedError, "aten::_fused_dropout"),
    (lambda x: x.to("evm:1"), RuntimeError, "one evm device"),
    (lambda x: x.resize_(-1), RuntimeError, "negative|overflow"),
    (lambda x: x.numpy(), TypeError, "evm"),
])
def test_a_bad_call_raises_at_once_and_loses_nothing(call, error, message):
    x = torch.ones(3, device="evm")
    with pytest.raises(error, match=message):
        call(x)
    assert x.tolist() == [1, 1, 1]


def test_streams_and_events():
    side, start, end = torch.Stream("evm"), torch.Event("evm", enable_timing=True), torch.Event("evm", enable_timing=True)
    x = torch.ones(300, 300, device="evm", requires_grad=True)
    start.record()
    with side:
        assert torch.accelerator.current_stream() == side
        y = x @ x
        y.record_stream(side)
    assert torch.accelerator.current_stream() != side
    torch.accelerator.current_stream().wait_stream(side)
    y.sum().backward()
    end.record()
    end.synchronize()
    assert start.query() and end.query() and start.elapsed_time(end) > 0
    torch.accelerator.synchronize()
    assert side.query() and x.grad.eq(600).all()


def test_memory_is_counted():
    before = torch.accelerator.memory_allocated()
    x = torch.ones(1000, device="evm") + 1
    assert torch.accelerator.memory_allocated() == before + 4000
    del x
    assert torch.accelerator.memory_allocated() == before


@threaded
def test_threads_may_share_tensors():
    shared, totals = torch.ones(200, 200, device="evm", requires_grad=True), []

    def work():
        totals.append(sum(torch.autograd.grad((shared @ shared).sum(), shared)[0][0, 0] for _ in range(30)).item())
    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == [30 * 400] * 3

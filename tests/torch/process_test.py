"""What needs a process of its own: loading, signals, forks, exit, traces and peak memory."""
import json
import os
import subprocess
import sys
import textwrap

import pytest


def run(program, **environment):
    return subprocess.run([sys.executable, "-c", "import torch\n" + textwrap.dedent(program)], text=True,
                          capture_output=True, timeout=120, env=os.environ | environment, check=False)


def output(program, **environment):
    result = run(program, **environment)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_pytorch_loads_the_device_and_it_starts_at_first_use():
    assert output("""
        print(torch.accelerator.current_accelerator(), torch.evm.is_initialized())
        print(torch.ones(2, device="evm").sum().item(), torch.evm.is_initialized())
    """) == ["evm", "False", "2.0", "True"]


def test_ctrl_c_ends_a_wait_and_then_the_process():
    # The backlog would outlast the timeout, so the waits must be cut short and the exit must cancel it.
    result = run("""
        import signal
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        x = torch.eye(3000, device="evm")
        for _ in range(3000):
            x = x @ x
        for wait in (x.cpu, torch.accelerator.synchronize, torch.evm.current_stream().record_event().synchronize):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.1)
                wait()
            except KeyboardInterrupt:
                print("caught")
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        while True:
            x = x @ x
    """, EAGERVM_TORCH_BUDGET_MIB="1000000")
    assert result.stdout.split() == ["caught"] * 3 and "KeyboardInterrupt" in result.stderr


def test_exit_finishes_the_work_and_reports_an_unread_failure():
    result = run("""
        x = torch.ones(900, 900, device="evm")
        (x @ x).gather(0, torch.full((1, 1), 999).to("evm"))
        torch.evm.current_stream().record_event()
    """)
    assert result.returncode == 0 and result.stderr.count("index 999 is out of bounds") == 1


def test_the_device_works_until_the_interpreter_has_gone():
    assert output("""
        import atexit, torch_eagervm
        class Saver:
            def __del__(self):
                print((self.x @ self.x).max().item())
        saver = Saver()
        atexit.register(saver.__del__)  # It runs after the device's own handler.
        torch_eagervm.register()
        saver.x = torch.ones(300, 300, device="evm")
    """, TORCH_DEVICE_BACKEND_AUTOLOAD="0") == ["300.0"] * 2


def test_a_forked_loader_works_and_a_forked_child_is_refused_the_device():
    assert output("""
        import os
        x = torch.ones(900, 900, device="evm")
        slow = x @ x @ x
        loader = torch.utils.data.DataLoader(torch.arange(8.0), 2, num_workers=2, pin_memory=True, timeout=60)
        print(sum(batch.to("evm").sum() for batch in loader).item(), flush=True)
        if os.fork() == 0:
            for use in (slow.cpu, lambda: slow + 1, lambda: torch.ones(1, device="evm")):
                try:
                    use()
                except RuntimeError as error:
                    print("forked" in str(error))
            del x, slow
        else:
            print(os.wait()[1], slow[0, 0].item())
    """) == ["28.0", "True", "True", "True", "0", "810000.0"]


def test_a_trace_names_the_operators(tmp_path):
    path = tmp_path / "trace.json"
    output("""
        x = torch.ones(64, 32, device="evm")
        (x @ x.t()).relu().nonzero()
    """, EAGERVM_TRACE=str(path))
    text = path.read_text()
    assert all(json.dumps(name) in text for name in ("aten::mm", "aten::relu", "aten::nonzero"))


def test_the_budget_bounds_memory():
    # The caller makes 4 MiB much faster than the chain of products uses it up.
    program = """
        import resource
        total = torch.zeros(1024, 1024, device="evm")
        def step():
            batch = torch.ones(1024, 1024).to("evm")
            total.addmm_(batch[:, :256], batch[:256])
        step(), step(), torch.accelerator.synchronize()
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for _ in range(100):
            step()
        print(total[0, 0].item(), (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024)
    """
    total, growth_mib = output(program, EAGERVM_TORCH_BUDGET_MIB="48")
    assert float(total) == 102 * 256 and int(growth_mib) <= 48


def test_a_warm_step_reuses_its_pages():
    # Each step makes and frees 2,048 pages of results.
    faults, = output("""
        import resource
        x = torch.ones(256, 1024, device="evm")
        def step():
            results = [x + i for i in range(8)]
            torch.accelerator.synchronize()
        for _ in range(20):
            step()
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for _ in range(100):
            step()
        print((resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before) // 100)
    """, EAGERVM_TORCH_BUDGET_MIB=str(64 * os.cpu_count()))
    assert int(faults) < 50


def test_ever_new_sizes_do_not_grow_the_heap():
    growth_mib, = output("""
        import random, resource
        random.seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(4, 2048), torch.nn.LayerNorm(2048), torch.nn.ReLU()).to("evm")
        def step(rows):
            model(torch.ones(rows, 4, device="evm")).sum().backward()
            torch.accelerator.synchronize()
        for _ in range(5):
            step(1000)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for rows in random.sample(range(1, 1000), 200):
            step(rows)
        print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024)
    """, EAGERVM_TORCH_BUDGET_MIB="256")
    assert int(growth_mib) <= 256


@pytest.mark.parametrize("value", ["0", "12 GiB"])
def test_a_bad_setting_is_refused(value):
    result = run("torch.ones(1, device='evm')", EAGERVM_TORCH_BUDGET_MIB=value)
    assert "ValueError: EAGERVM_TORCH_BUDGET_MIB must be a whole number" in result.stderr


@pytest.mark.parametrize(("obstacle", "message"), [
    ("torch.__version__ = '9.9'", "was built for PyTorch"),
    ("torch.utils.rename_privateuse1_backend('other')", "other has taken"),
    ("torch.cuda.device_count = lambda: 1", "one accelerator at a time"),
])
def test_pytorch_still_works_where_the_device_cannot(obstacle, message):
    result = run(f"{obstacle}; import torch_eagervm; torch_eagervm.register(); print(hasattr(torch, 'evm'))",
                 TORCH_DEVICE_BACKEND_AUTOLOAD="0")
    assert result.stdout.split() == ["False"] and message in result.stderr

"""Times programs on the PyTorch device, over the CPU at the better of one thread and all.

usage: ./dev torch bench/torch_speed.py   Run it on an idle machine.
"""

import random
import statistics
import time
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

Run = Callable[[], object]
Program = Callable[[str], Run]  # Sets up a run on the named device.


def mlp(width: int, layers: int = 2) -> nn.Module:
    hidden = (module for _ in range(layers) for module in (nn.Linear(width, width), nn.ReLU()))
    return nn.Sequential(*hidden, nn.Linear(width, 10))


def cnn() -> nn.Module:
    def block(inputs: int, outputs: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))

    return nn.Sequential(block(1, 16), block(16, 32), nn.Flatten(), nn.Linear(32 * 7 * 7, 10))


def transformer() -> nn.Module:
    layers = (nn.TransformerEncoderLayer(128, 4, 256, batch_first=True) for _ in range(2))
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 128, 10))


class Ensemble(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.members = nn.ModuleList(mlp(256) for _ in range(4))

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([member(x) for member in self.members]).mean(0)


class CellLoop(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cell = nn.LSTMCell(64, 128)

    def forward(self, x: Tensor) -> Tensor:
        state = self.cell(x[:, 0])
        for item in x[:, 1:].unbind(1):
            state = self.cell(item, state)
        return torch.relu(state[0])


def training(
    make: Callable[[], nn.Module], shape: Sequence[int], steps: int, ragged: bool = False
) -> Program:
    def set_up(device: str) -> Run:
        model, sizes = make().to(device), random.Random(0)
        x, y = torch.randn(shape).to(device), torch.randint(10, shape[:1]).to(device)
        optimizer = torch.optim.Adam(model.parameters())

        def run() -> None:
            for _ in range(steps):
                rows = sizes.randint(1, len(x)) if ragged else len(x)
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(x[:rows]), y[:rows]).backward()
                optimizer.step()

        return run

    return set_up


def inference(make: Callable[[], nn.Module], shape: Sequence[int], steps: int) -> Program:
    def set_up(device: str) -> Run:
        model, x = make().eval().to(device), torch.randn(shape)
        return torch.no_grad()(lambda: [model(x.to(device)).cpu() for _ in range(steps)])

    return set_up


PROGRAMS = {
    "training an MLP of width 256": training(lambda: mlp(256), (128, 256), 10),
    "training four of them as an ensemble": training(Ensemble, (256, 256), 3),
    "training one on a new batch size each step": training(lambda: mlp(256), (512, 256), 6, True),
    "training a loop over an LSTMCell": training(CellLoop, (32, 20, 64), 2),
    "training a small transformer": training(transformer, (16, 32, 128), 1),
    "training a small CNN": training(cnn, (32, 1, 28, 28), 2),
    "training an MLP of width 1,024": training(lambda: mlp(1024), (256, 1024), 2),
    "training an MLP of width 64": training(lambda: mlp(64), (32, 64), 20),
    "inference, width 512, batch 128": inference(lambda: mlp(512, 6), (128, 512), 3),
    "inference, width 512, batch 8": inference(lambda: mlp(512, 6), (8, 512), 15),
    "inference, width 64, batch 1": inference(lambda: mlp(64), (1, 64), 150),
}


def seconds(run: Run, threads: int) -> float:
    torch.set_num_threads(threads)
    time.sleep(0.02)  # The threads of the run before may still be spinning.
    start = time.perf_counter()
    run()
    torch.accelerator.synchronize()
    return time.perf_counter() - start


def main() -> None:
    cores = torch.get_num_threads()
    for name, set_up in PROGRAMS.items():
        sides = [(set_up("cpu"), 1), (set_up("cpu"), cores), (set_up("evm"), cores)]
        rounds = [[seconds(*side) for side in sides] for _ in range(28)][3:]
        one, every, ours = map(statistics.median, zip(*rounds))
        print(f"{name:44}{ours / min(one, every):.2f}", flush=True)


if __name__ == "__main__":
    main()

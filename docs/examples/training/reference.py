"""Computes expected.json: train-mlp's default run, in NumPy and in double precision.

usage: reference.py DATA_DIR >expected.json
"""

import gzip
import json
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

PIXELS, HIDDEN, CLASSES = 784, 128, 10
BATCH, RATE, STEPS = 64, 0.1, 937


def examples(folder: Path, part: str) -> tuple[NDArray[np.float64], NDArray[np.uint8]]:
    images = gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes())[8:]
    pixels = np.frombuffer(images, np.uint8).reshape(-1, PIXELS)
    return pixels / 255, np.frombuffer(labels, np.uint8)


def initial_weight(rows: int, columns: int, layer: int) -> NDArray[np.float64]:
    """The hash of `Weight` in src/framework/mlp.cc."""
    values = []
    for index in range(rows * columns):
        x = ((layer << 24) + index) * 0x9E3779B1 % 2**32
        x = (x ^ x >> 15) * 0x85EBCA6B % 2**32
        values.append(((x ^ x >> 13) / 2**32 - 0.5) * 2 / rows**0.5)
    return np.array(values, np.float32).astype(np.float64).reshape(rows, columns)


def main(folder: Path) -> None:
    w1, b1 = initial_weight(PIXELS, HIDDEN, 1), np.zeros(HIDDEN)
    w2, b2 = initial_weight(HIDDEN, CLASSES, 2), np.zeros(CLASSES)
    images, labels = examples(folder, "train")
    losses = []
    for first in range(0, STEPS * BATCH, BATCH):
        x, wanted = images[first : first + BATCH], np.eye(CLASSES)[labels[first : first + BATCH]]
        hidden = np.maximum(x @ w1 + b1, 0)
        odds = np.exp(hidden @ w2 + b2)
        chances = odds / odds.sum(axis=1, keepdims=True)
        losses.append(round(-(wanted * np.log(chances)).sum() / BATCH, 6))
        d_logits = (chances - wanted) / BATCH
        d_hidden = d_logits @ w2.T * (hidden > 0)
        w2 -= RATE * hidden.T @ d_logits
        b2 -= RATE * d_logits.sum(axis=0)
        w1 -= RATE * x.T @ d_hidden
        b1 -= RATE * d_hidden.sum(axis=0)
    images, labels = examples(folder, "t10k")
    guesses = (np.maximum(images @ w1 + b1, 0) @ w2 + b2).argmax(axis=1)
    print(json.dumps({"losses": losses, "test_accuracy": (guesses == labels).mean()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

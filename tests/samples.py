"""Small seeded data, and helpers for running the command."""

import csv
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from nystrom.workflows.configs import flatten, read_config, shipped_names

HEADS = [name for name in shipped_names() if name.startswith("head/")]
NYSTROM = [sys.executable, "-m", "nystrom"]


def blobs(n=120, d=6, classes=3, seed=0):
    """Non-negative rows in well separated classes."""
    centres = 3 * torch.eye(d)[:classes] + 0.5
    labels = torch.arange(n) % classes
    return (centres[labels] + 0.4 * torch.randn(n, d, generator=torch.Generator().manual_seed(seed))).abs(), labels


def write_table(path, x, labels, target="label"):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow([*(f"x{column}" for column in range(x.shape[1])), target])
        writer.writerows([*row, label] for row, label in zip(x.tolist(), labels, strict=True))
    return path


def write_tables(folder, names=("ant", "bee", "cat"), train=360, test=61):
    for split, count, seed in (("train", train, 0), ("test", test, 1)):
        x, labels = blobs(count, classes=len(names), seed=seed)
        write_table(Path(folder) / f"{split}.csv", x, [names[label] for label in labels])
    return Path(folder)


def write_images(folder, train=8, test=5, unlabeled=0):
    """Noisy 16×16 pictures that are mostly red, green or blue."""
    random = np.random.default_rng(0)
    for channel, name in enumerate(["red", "green", "blue"]):
        for split, count in (("train", train), ("test", test), ("unlabeled", unlabeled)):
            for index in range(count):
                pixels = random.integers(0, 90, (16, 16, 3), dtype=np.uint8)
                pixels[..., channel] += 150
                path = Path(folder, split, f"{name}{index}.png" if split == "unlabeled" else f"{name}/{index}.png")
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(path)
    return Path(folder)


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def command(*arguments, **environment):
    """Run the command in a new process, and return it once it has succeeded."""
    done = subprocess.run(
        [*NYSTROM, *map(str, arguments)], env={**os.environ, **environment}, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stderr
    return done


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def stop_tree(process):
    """End a process and all that it started."""
    import psutil

    if process.poll() is None:
        for member in [*psutil.Process(process.pid).children(recursive=True), process]:
            member.kill()
    process.wait()


def quickly(head):
    """Return the flags for a shipped head, with the sizes cut that cost time and change no logic."""
    smaller = {
        "Nystrom": {"max_landmarks": 24},
        "RandomFourier": {"n_directions": 32},
        "FastNystrom": {"seeds": 4},
        "Fastfood": {"stacks": 4},
        "PseudoLandmarks": {"max_landmarks": 8, "n_pseudo": 12},
        "PartitionedHead": {"parts": 2},
        "Refinement": {"steps": 50},
        "LocalDeepKernel": {"refinement": '{"class_path": "nystrom.solvers.Refinement", "init_args": {"steps": 50}}'},
    }
    flags = ["--config", head]
    for key, value in flatten(read_config(head)).items():
        for name, size in smaller.get(str(value).rpartition(".")[2], {}).items():
            flags += [] if ".maps." in key else [f"--{key}.{name}", str(size)]
    return flags

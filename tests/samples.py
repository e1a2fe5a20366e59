"""Small seeded data, and small heads."""

import csv
import json
import socket
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image

from nystrom.core.spec import build
from nystrom.fitting.encoder import Encoder
from nystrom.fitting.feed import Feed
from nystrom.fitting.fit import fit
from nystrom.fitting.settings import ModelSettings
from nystrom.workflows.configs import read_config, shipped_names

HEADS = [name for name in shipped_names() if name.startswith("head/")]
#: For the suites in which a head costs seconds. Between them they have a closed form, a random start and refinement;
#: every kind of kernel; both fast transforms; joined and stacked maps; partitions; and a learned metric.
REPRESENTATIVES = [
    f"head/{name}"
    for name in ("adaptive_nystrom", "multi_kernel", "deep_fried", "nystrom_dense", "dc_fast_nys", "ldkl", "table")
] + ["head/table_balanced"]
#: The flags of the cheapest fit, for tests that are not about the head.
CHEAP = ["--config", "head/prototypes", "--model.assess", "false"]


def blobs(n=120, d=6, classes=3, seed=0):
    """Non-negative rows in classes so far apart that any model gets every row right. They test plumbing, not skill."""
    centres = 3 * torch.eye(d)[:classes] + 0.5
    labels = torch.arange(n) % classes
    return (centres[labels] + 0.4 * torch.randn(n, d, generator=torch.Generator().manual_seed(seed))).abs(), labels


def overlapping(n=120, classes=3, seed=0):
    """Positive rows in Gaussian classes. The best rule, the largest of the first columns, gets 87% of three right."""
    labels = torch.arange(n) % classes
    return 6 + 2 * torch.eye(classes + 1)[labels] + _noise(n, classes + 1, seed), labels


def rings(n=120, classes=3, seed=0):
    """Positive rows on noisy circles with one centre. The best rule gets 94% of three right, and a linear one half."""
    labels, noise = torch.arange(n) % classes, _noise(n, 3, seed)
    radii = 1 + labels[:, None] + 0.3 * noise[:, :1]
    return 2 + classes + radii * torch.nn.functional.normalize(noise[:, 1:]), labels


def _noise(n, d, seed):
    return torch.randn(n, d, generator=torch.Generator().manual_seed(seed))


def fit_network(network, data, **settings):
    """Fit a network to examples of its raw inputs, without splits or epochs."""
    splits = {"train": data, "val": data.validation} if data.validation else {"train": data}
    fit(ModelSettings(**settings), Feed(splits, Encoder(network)))


def accuracy(model, x, labels):
    return float((model.eval()(x).argmax(1) == labels).float().mean())


def write_table(path, x, labels, target="label"):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow([*(f"x{column}" for column in range(x.shape[1])), target])
        writer.writerows([*row, label] for row, label in zip(x.tolist(), labels, strict=True))
    return path


def write_tables(folder, names=("ant", "bee", "cat"), train=360, test=61, draw=blobs):
    for split, count, seed in (("train", train, 0), ("test", test, 1)):
        x, labels = draw(count, classes=len(names), seed=seed)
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


#: Sizes that cost time and change no logic.
SMALL = {
    "Nystrom": {"max_landmarks": 24},
    "RandomFourier": {"n_directions": 64},
    "FastNystrom": {"seeds": 8},
    "Fastfood": {"stacks": 8},
    "PseudoLandmarks": {"max_landmarks": 8, "n_pseudo": 12},
    "Dense": {"widths": [64]},
    "PartitionedHead": {"parts": 2},
    "CompactHead": {
        "n_landmarks": 32,
        "synthetic_rows": 200,
        "refinement": {"class_path": "nystrom.solvers.Refinement", "init_args": {"noise": 0.0}},
    },
    "GrowingHead": {"steps": 12, "batch_size": 96},
    "BoostedTreesHead": {"rounds": 20, "learning_rate": 0.3},
    "MetricLearning": {"steps": 12, "batch_size": 96},
    "Refinement": {"steps": 60},
    "LocalDeepKernel": {"depth": 2, "refinement": {"class_path": "nystrom.solvers.Refinement"}},
}


def shrunk(spec):
    """Return a head's config with the sizes in ``SMALL``, at any depth."""
    if isinstance(spec, list):
        return [shrunk(item) for item in spec]
    if not isinstance(spec, dict) or "class_path" not in spec:
        return spec
    arguments = (spec.get("init_args") or {}) | SMALL.get(spec["class_path"].rpartition(".")[2], {})
    return {**spec, "init_args": {key: shrunk(value) for key, value in arguments.items()}}


def small_head(name):
    """Return a shipped head, shrunk and blank."""
    return build(shrunk(read_config(name)["model"]["head"]))


def quickly(name, assess=False):
    """Return the flags for a shipped head, shrunk. The folds of its estimate would take longer than the fit."""
    head = json.dumps(shrunk(read_config(name)["model"]["head"]))
    return ["--config", name, "--model.head", head, "--model.assess", str(assess).lower()]


def customers(n=600, seed=0):
    """A table in which calls and the plan decide who churns, and the size a price whose noise grows with it."""
    random = np.random.default_rng(seed)
    calls, plan, size = random.poisson(2, n), random.choice(["Basic", "Gold", "<b>"], n), random.uniform(1, 10, n)
    churned = random.random(n) < 1 / (1 + np.exp(5 - 1.5 * calls - 2 * (plan == "Basic")))
    columns = {"calls": calls, "plan": plan, "size": size.round(3), "noise": random.normal(size=n).round(3)}
    targets = {"churned": np.where(churned, "yes", "no"), "price": (100 * size * random.normal(1, 0.1, n)).round(2)}
    return pd.DataFrame({"customer": [f"{seed:02d}{row:04d}" for row in range(n)], **columns, **targets})

"""Accuracy with few labels, beside a linear probe, prototypes and scikit-learn's label spreading on the same draws.

    python benchmarks/few_labels.py DATA_DIR [--seeds 10] [--only shots animals] [--plot docs/images/few-labels.png]

DATA_DIR holds ``cifar100-dinov2.npz`` and ``animals``. Every result is kept in ``--work`` as soon as it is
known, and seeds run one after another, so a run can be stopped and resumed; ``--report`` only prints what is there.
Delete ``results.json`` in that folder after changing the method.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from few_label_peers import label_spreading, probe
from torch import Tensor

from nystrom.backbones import HuggingFace, Timm
from nystrom.core.files import cache_folder, replacing
from nystrom.core.inputs import ImageFormat
from nystrom.core.sampling import round_robin
from nystrom.data.rows.images import load_images
from nystrom.examples import Examples
from nystrom.few_labels import spreading
from nystrom.few_labels.graph import Graph
from nystrom.few_labels.suggestions import suggest
from nystrom.fitting.fit import fit_to_features
from nystrom.heads import Prototypes, default_head
from nystrom.tasks import Classification, task_of

BACKBONES = {"dinov2": lambda: HuggingFace("facebook/dinov2-small"), "resnet18": lambda: Timm("resnet18.a1_in1k")}
SHOTS = (1, 5, 20)
BUDGET = 200
PEERS = ("probe", "prototypes")
METHODS = (*PEERS, "labels only", "default", "uniform")
#: For each table, its cases and the methods that run on them.
TABLES = {
    "shots": ([f"balanced/{shots}" for shots in SHOTS], METHODS),
    "spreading": ([f"balanced/{shots}" for shots in SHOTS], ("label spreading",)),
    "pools": ([f"{pool}/{shots}" for pool in ("10:1", "half unknown") for shots in SHOTS], (*PEERS, "default")),
    "animals": ([f"animals/{name}" for name in BACKBONES], METHODS),
    "suggest": ([f"{choice}/{BUDGET}" for choice in ("random", "suggested")], (*PEERS, "labels only", "default")),
}
Results = dict[str, dict[str, list[float]]]


@dataclass(frozen=True)
class Draw:
    train: Examples
    x_test: Tensor
    y_test: Tensor


@cache
def read_arrays(path: Path) -> dict[str, Tensor]:
    with np.load(path) as file:
        return {key: torch.tensor(file[key]).to(torch.float32 if key[0] == "x" else torch.long) for key in file}


def animals(folder: Path, backbone: str, work: Path, seed: int) -> Draw:
    """The folder fixes which images are labelled, so the seed moves only the fit's own draws."""
    stored = work / f"animals-{backbone}.npz"
    if not stored.exists():
        network, arrays = BACKBONES[backbone]().initialize(ImageFormat(3, 32, 32)).eval(), {}
        for split in ("train", "test", "unlabeled"):
            paths = sorted((folder / split).rglob("*.png"))
            batches = (load_images(paths[start : start + 8], network.image_format) for start in range(0, len(paths), 8))
            arrays[f"x_{split}"] = torch.cat([network(batch) for batch in batches]).numpy()
            arrays[f"y_{split}"] = np.unique([path.parent.name for path in paths], return_inverse=True)[1]
        with replacing(stored) as draft:
            np.savez(draft, **arrays)
    arrays = read_arrays(stored)
    x, y = torch.cat([arrays["x_train"], arrays["x_unlabeled"]]), arrays["y_train"]
    rows = torch.arange(len(x))
    train = Examples(x, rows[: len(y)], y, task_of(y)[0], unlabeled=rows[len(y) :], seed=seed)
    return Draw(train, arrays["x_test"], arrays["y_test"])


def drawn(path: Path, kind: str, count: int, seed: int) -> Draw:
    """Label ``count`` training rows a class, or ``count`` in all for "random" and "suggested"."""
    arrays, generator = read_arrays(path), torch.Generator().manual_seed(seed)
    x, y, x_test, y_test = (arrays[key] for key in ("x_train", "y_train", "x_test", "y_test"))
    classes, pool = int(y.max()) + 1, torch.arange(len(y))
    if kind in ("random", "suggested"):
        nothing = Examples(x, pool[:0], unlabeled=pool, seed=seed)
        rows = suggest(nothing, count) if kind == "suggested" else torch.randperm(len(y), generator=generator)[:count]
        rest = pool[~torch.isin(pool, rows)]
        return Draw(Examples(x, rows, y[rows], task_of(y)[0], unlabeled=rest, seed=seed), x_test, y_test)

    renamed = torch.randperm(classes, generator=generator)
    y, y_test = renamed[y], renamed[y_test]
    if kind == "half unknown":
        classes //= 2
        x_test, y_test = x_test[y_test < classes], y_test[y_test < classes]
    order = round_robin(y, generator)
    rows = order[y[order] < classes][: count * classes]
    pool = order[~torch.isin(order, rows)]
    if kind == "10:1":
        members = [pool[y[pool] == label] for label in range(classes)]
        most = min(map(len, members))
        pool = torch.cat([own[: round(most * 10 ** (-rank / (classes - 1)))] for rank, own in enumerate(members)])
    return Draw(
        Examples(x, rows, y[rows], Classification(tuple(range(classes))), unlabeled=pool, seed=seed), x_test, y_test
    )


def probabilities(method: str, train: Examples, x_test: Tensor) -> Tensor:
    if method in ("probe", "label spreading"):
        labels = torch.full((len(train.source),), -1).index_copy_(0, train.rows, train.targets)
        rows = torch.cat([train.rows, train.unlabeled]).sort().values
        peer = probe if method == "probe" else label_spreading
        seen = peer(train.read(rows).numpy(), labels[rows].numpy(), x_test.numpy())
        return torch.zeros(len(x_test), train.n_outputs).index_copy_(
            1, train.targets.unique(), torch.tensor(seen).float()
        )
    head = Prototypes() if method == "prototypes" else default_head()
    if method in ("default", "uniform"):
        fit_to_features(head, train, class_prior="uniform" if method == "uniform" else None)
    else:
        head.initialize(replace(train, unlabeled=train.unlabeled[:0]))
    return head.eval()(x_test).softmax(1)


def measure(method: str, draw: Draw) -> list[float]:
    """Return the accuracy, and the expected calibration error over 15 bins, in percent."""
    confidence, choice = probabilities(method, draw.train, draw.x_test).max(1)
    right = (choice == draw.y_test).float()
    excess = torch.zeros(16).index_add_(0, (confidence * 15).ceil().long(), confidence - right)
    return [100 * float(right.mean()), 100 * float(excess.abs().sum()) / len(right)]


def shared_graphs() -> Callable[[Tensor], Graph]:
    """Draws from one pool have the same graph, which is a third of a fit's time."""
    graphs: dict[int, Graph] = {}

    def graph_of(points: Tensor) -> Graph:
        key = hash(points.numpy().tobytes())
        if key not in graphs:
            graphs[key] = Graph(points)
        return graphs[key]

    return graph_of


def run(options: argparse.Namespace, results: Results) -> None:
    wanted = [(case, TABLES[table][1]) for table in options.only for case in TABLES[table][0]]
    for seed in range(options.seeds):
        for case, methods in wanted:
            missing = [method for method in methods if str(seed) not in results.get(f"{case}/{method}", {})]
            if not missing:
                continue
            kind, detail = case.split("/")
            if kind == "animals":
                draw = animals(options.data / "animals", detail, options.work, seed)
            else:
                draw = drawn(options.data / "cifar100-dinov2.npz", kind, int(detail), seed)
            for method in missing:
                figures = results.setdefault(f"{case}/{method}", {})[str(seed)] = measure(method, draw)
                print(f"seed {seed}, {case}, {method}: {figures[0]:.1f} ({figures[1]:.1f})", flush=True)
                with replacing(options.work / "results.json") as draft:
                    draft.write_text(json.dumps(results))


def finished(results: Results, case: str, methods: tuple[str, ...], seeds: int) -> np.ndarray:
    """Return figures (seeds, methods, 2) for the seeds on which every method has run."""
    runs = [results.get(f"{case}/{method}", {}) for method in methods]
    common = [seed for seed in map(str, range(seeds)) if all(seed in run for run in runs)]
    return np.array([[run[seed] for run in runs] for seed in common])


def print_table(results: Results, table: str, seeds: int) -> None:
    cases, methods = TABLES[table]
    print(f"\n{table}: accuracy ± standard error (calibration error), in percent\n")
    print(f"| case | seeds | {' | '.join(methods)} |\n{'|---' * (len(methods) + 2)}|")
    for case in cases:
        figures = finished(results, case, methods, seeds)
        if len(figures):
            errors = [f" ± {own.std(ddof=1) / len(own) ** 0.5:.1f}" if len(own) > 1 else "" for own in figures.T[0]]
            cells = [
                f"{mean[0]:.1f}{error} ({mean[1]:.1f})" for mean, error in zip(figures.mean(0), errors, strict=True)
            ]
            print(f"| {case} | {len(figures)} | {' | '.join(cells)} |")


def plot(results: Results, seeds: int, path: Path) -> None:
    from matplotlib.figure import Figure

    cases, methods = TABLES["shots"]
    figures = [finished(results, case, methods, seeds) for case in cases]
    if not all(map(len, figures)):
        raise SystemExit("The plot needs one finished seed of the shots table. Run with --only shots first.")
    means = np.array([own.mean(0)[:, 0] for own in figures])
    names = [
        "Linear probe",
        "Prototypes",
        "Nyström, labels only",
        "With unlabelled rows",
        "The same, uniform prior",
    ]
    colours = ["#444444", "#999999", "#009e73", "#0072b2", "#d55e00"]
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    accuracy, gain = figure.subplots(1, 2)
    for axes, values in ((accuracy, means), (gain, means - means[:, :1])):
        for name, colour, line in zip(names, colours, values.T, strict=True):
            axes.plot(SHOTS, line, "o-", color=colour, label=name, markersize=4)
        axes.set(xscale="log", xlabel="Labels a class", xticks=SHOTS, xticklabels=SHOTS)
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    accuracy.set_ylabel("Test accuracy (%)")
    gain.set_ylabel("Points over the probe")
    gain.legend(frameon=False, reverse=True)
    figure.suptitle("CIFAR-100 on DINOv2-small features, 20,000 training rows")
    with replacing(path) as draft:
        figure.savefig(draft, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--only", nargs="+", choices=list(TABLES), default=list(TABLES))
    parser.add_argument("--work", type=Path, default=cache_folder() / "benchmarks" / "few-labels")
    parser.add_argument("--report", action="store_true")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()

    stored = options.work / "results.json"
    results = json.loads(stored.read_text()) if stored.exists() else {}
    if not options.report:
        with torch.no_grad(), mock.patch.object(spreading, "Graph", shared_graphs()):
            run(options, results)
    for table in options.only:
        print_table(results, table, options.seeds)
    if options.plot:
        plot(results, options.seeds, options.plot)


if __name__ == "__main__":
    main()

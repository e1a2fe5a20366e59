"""Sets and intervals beside MAPIE's, novelty, and finding flipped labels.

MAPIE's split conformal method wraps default CatBoost on tables, and a linear probe on features. It calibrates on a
fifth of the training rows: pip install catboost mapie

Usage: python benchmarks/uncertainty.py DATA_DIR [--seeds 5] [--only tables features novelty flips]
"""

import argparse
import logging
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from table_models import Table, fit_catboost

import nystrom

COVERAGES = (0.8, 0.9, 0.95)
FEATURES = "cifar100-dinov2"
FLIPPED_SHARE = 0.05


class Answers(BaseEstimator):
    """A peer's answers by row number. MAPIE tries a model on a row of zeros, which CatBoost refuses for categories."""

    def __init__(self, answers: np.ndarray) -> None:
        self.answers, self.n_features_in_ = answers, 1
        if answers.ndim == 2:
            self.classes_, self.predict_proba = np.arange(answers.shape[1]), self._look_up

    def _look_up(self, rows: np.ndarray) -> np.ndarray:
        return self.answers[rows[:, 0].astype(int)]

    def fit(self, x: Any, y: Any) -> None:
        raise NotImplementedError

    def predict(self, rows: np.ndarray) -> np.ndarray:
        return self._look_up(rows).argmax(1) if self.answers.ndim == 2 else self._look_up(rows)


def ours(model: Any, inputs: Any, truth: np.ndarray) -> Iterator[dict]:
    """Yield for each coverage how often the region holds the truth, its mean size, and that in fifths of the range."""
    for coverage in COVERAGES:
        found = model.predict(inputs, coverage=coverage)
        if "set" in found:
            sets = [text.split("|") if text else [] for text in found["set"]]
            held = np.mean([str(label) in names for label, names in zip(truth, sets, strict=True)])
            yield {"asked": coverage, "coverage": held, "size": np.mean(list(map(len, sets)))}
        else:
            inside = ((found.lower <= truth) & (truth <= found.upper)).to_numpy()
            fifths = [inside[rows].mean() for rows in np.array_split(found.prediction.to_numpy().argsort(), 5)]
            size = (found.upper - found.lower).mean()
            yield {"asked": coverage, "coverage": inside.mean(), "size": size, **dict(enumerate(fifths))}


def mapie(peer: Any, x_held: Any, y_held: np.ndarray, x: Any, truth: np.ndarray) -> Iterator[dict]:
    from mapie.classification import SplitConformalClassifier
    from mapie.regression import SplitConformalRegressor

    if hasattr(peer, "predict_proba"):
        sets = SplitConformalClassifier(peer, COVERAGES).conformalize(x_held, y_held).predict_set(x)[1]
        held, sizes = sets[np.arange(len(truth)), truth].mean(0), sets.sum(1).mean(0)
    else:
        bounds = SplitConformalRegressor(peer, COVERAGES).conformalize(x_held, y_held).predict_interval(x)[1]
        inside = (bounds[:, 0] <= truth[:, None]) & (truth[:, None] <= bounds[:, 1])
        held, sizes = inside.mean(0), np.diff(bounds, axis=1)[:, 0].mean(0)
    yield from ({"peer_coverage": each, "peer_size": size} for each, size in zip(held, sizes, strict=True))


def on_table(table: Table, seed: int) -> list[dict]:
    task = "classification" if table.classes else "regression"
    model = nystrom.fit(table.train, table.target, task=task, seed=seed)
    strata = table.targets(table.train) if table.classes else None
    kept, held = train_test_split(table.train, test_size=0.2, random_state=seed, stratify=strata)
    smaller = replace(table, train=kept)
    both, places = pd.concat([held, table.test]), np.arange(len(held) + len(table.test))[:, None]
    peer, truth = Answers(fit_catboost(smaller, seed).predict(both)), smaller.targets(both)
    peers = mapie(peer, places[: len(held)], truth[: len(held)], places[len(held) :], truth[len(held) :])
    found = ours(model, table.test, table.test[table.target].to_numpy())
    return [{"data": table.name, **mine, **theirs} for mine, theirs in zip(found, peers, strict=True)]


def fit_arrays(seed: int, **arrays: np.ndarray) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "rows.npz"), **arrays)
        return nystrom.fit(path, seed=seed)


def on_features(x: np.ndarray, y: np.ndarray, x_test: np.ndarray, y_test: np.ndarray, seed: int) -> list[dict]:
    x_kept, x_held, y_kept, y_held = train_test_split(x, y, test_size=0.2, random_state=seed, stratify=y)
    probe = make_pipeline(StandardScaler(with_std=False), Normalizer(), LogisticRegression(C=10, max_iter=1000))
    peers = mapie(probe.fit(x_kept, y_kept), x_held, y_held, x_test, y_test)
    found = ours(fit_arrays(seed, x_train=x, y_train=y), x_test, y_test)
    return [{"data": FEATURES, **mine, **theirs} for mine, theirs in zip(found, peers, strict=True)]


def show_regions(rows: list[dict]) -> None:
    means = pd.DataFrame(rows).groupby(["data", "asked"], sort=False).mean()
    means["ratio"] = means["size"] / means.peer_size
    for name, own in means.groupby("data", sort=False):
        cells = [
            " / ".join(map(form.format, values))
            for form, values in (
                ("{:.1f}", 100 * own.coverage),
                ("{:.1f}", 100 * own.peer_coverage),
                ("{:.2f}", own.ratio),
            )
        ]
        fifth = own.reindex(columns=range(5)).iloc[1].min()
        print(f"| `{name}` | {' | '.join(cells)} | {'' if np.isnan(fifth) else f'{100 * fifth:.1f}'} |", flush=True)


def novelty(x: np.ndarray, y: np.ndarray, x_test: np.ndarray, y_test: np.ndarray, case: str, seed: int) -> list[float]:
    """Return the AUROC for telling the odd classes' test rows apart, and the share of the others above 0.95."""
    order = np.random.default_rng(seed).permutation(len(y))
    turns = pd.Series(y[order]).groupby(y[order]).cumcount().to_numpy()
    labelled = (y[order] % 2 == 0) & ((turns < 5) | (case == "all labels"))
    arrays = {"x_train": x[order[labelled]], "y_train": y[order[labelled]] // 2}
    pool = {"x_unlabeled": x[order[~labelled]]} if "pool" in case else {}
    found = fit_arrays(seed, **arrays, **pool).predict(x_test, novelty=True).novelty
    return [100 * roc_auc_score(y_test % 2, found), 100 * (found[y_test % 2 == 0] > 0.95).mean()]


def flips_found(x: np.ndarray, y: np.ndarray, seed: int) -> float:
    """Return the share of flipped labels that are among as many suspects."""
    random, classes = np.random.default_rng(seed), y.max() + 1
    flipped, noisy = random.permutation(len(y))[: int(FLIPPED_SHARE * len(y))], y.copy()
    noisy[flipped] = (y[flipped] + random.integers(1, classes, len(flipped))) % classes
    suspects = fit_arrays(seed, x_train=x, y_train=noisy).evidence.suspects.ids[: len(flipped)]
    return 100 * np.isin(flipped, list(map(int, suspects))).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = ["tables", "features", "novelty", "flips"]
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--tables", nargs="+", help="Only the tables of these names.")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    seeds, everything = range(options.seeds), []
    with np.load(options.data / f"{FEATURES}.npz") as file:
        arrays = [
            file[f"{axis}_{split}"].astype("f" if axis == "x" else int) for split in ("train", "test") for axis in "xy"
        ]
    print(f"{torch.get_num_threads()} threads\n\n| Data | Coverage | MAPIE's | Size over MAPIE's | Worst fifth at 90 |")
    for path in sorted((options.data / "tables").iterdir()) if "tables" in options.only else ():
        if path.name in (options.tables or [path.name]):
            show_regions(rows := [row for seed in seeds for row in on_table(Table.read(path), seed)])
            everything += rows
    if everything:
        means = pd.DataFrame(everything).groupby(["data", "asked"]).mean()
        totals = means.assign(size=np.log(means["size"] / means.peer_size)).groupby("asked").mean()
        totals = totals.assign(size=np.exp(totals["size"]), peer_size=1.0, data="mean").drop(columns=range(5))
        show_regions(totals.reset_index().to_dict("records"))
    if "features" in options.only:
        show_regions([row for seed in seeds for row in on_features(*arrays, seed)])
    for case in ("5 labels", "all labels", "5 labels and a pool of all classes") if "novelty" in options.only else ():
        auroc, flagged = np.mean([novelty(*arrays, case, seed) for seed in seeds], 0)
        print(f"Novelty, {case}: AUROC {auroc:.1f}; {flagged:.1f}% of ordinary rows above 0.95", flush=True)
    if "flips" in options.only:
        print(f"Flipped labels among the suspects: {np.mean([flips_found(*arrays[:2], seed) for seed in seeds]):.1f}%")


if __name__ == "__main__":
    main()

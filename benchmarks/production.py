"""Counts, quantiles, intervals, contributions and drift, beside LightGBM, CatBoost and MAPIE on the same rows.

The peers need: pip install catboost mapie

Usage: python benchmarks/production.py DATA_DIR [--only counts quantiles contributions drift] [--validation]
"""

import argparse
import math
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import gmean
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance
from sklearn.model_selection import train_test_split
from table_models import Table, fit_catboost, fit_ours
from uncertainty import Answers

LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]
EXPOSURES = {"claims": "Exposure", "visits": None}
#: Exact Shapley values take a prediction for each set of columns and each training row.
MOST_COLUMNS, EXACT_TRAINING_ROWS, EXACT_ROWS = 10, 1500, 12
TIMED_ROWS = 1000
DRIFT_ROWS, DRIFT_SAMPLES = 1000, 100

Tables = Callable[[], Iterator[Table]]


def catboost_regressor(table: Table, loss: str) -> Any:
    from catboost import CatBoostRegressor

    categories = list(table.peer_inputs(table.train[:1]).select_dtypes("category"))
    quiet = {"verbose": False, "allow_writing_files": False, "thread_count": torch.get_num_threads()}
    return CatBoostRegressor(loss_function=loss, cat_features=categories, **quiet)


def counts(tables: Tables) -> None:
    """The peers fit rates, weighted by the exposure, which is the same deviance as with an offset."""
    from lightgbm import LGBMRegressor

    print("| Table | Ours | LightGBM | CatBoost | Our fit | LightGBM's | CatBoost's |")
    for table in (each for each in tables() if each.name in EXPOSURES):
        name, truth = EXPOSURES[table.name], table.targets(table.test)
        ours = fit_ours(table, objective="poisson", exposure=name)
        deviances, seconds = [mean_poisson_deviance(truth, ours.predict(table.test))], [ours.seconds]
        x, x_test = table.peer_inputs(table.train), table.peer_inputs(table.test)
        exposure, test_exposure = (each.pop(name) if name else np.ones(len(each)) for each in (x, x_test))
        lightgbm = LGBMRegressor(objective="poisson", n_jobs=torch.get_num_threads(), verbose=-1)
        for peer in (lightgbm, catboost_regressor(table, "Poisson")):
            began = time.perf_counter()
            peer.fit(x, table.targets(table.train) / exposure, sample_weight=exposure)
            seconds.append(time.perf_counter() - began)
            deviances.append(mean_poisson_deviance(truth, peer.predict(x_test) * test_exposure))
        cells = [*map("{:.4f}".format, deviances), *map("{:.1f} s".format, seconds)]
        print(f"| `{table.name}` | {' | '.join(cells)} |", flush=True)


def catboost_quantiles(table: Table, rows: pd.DataFrame) -> np.ndarray:
    model = catboost_regressor(table, f"MultiQuantile:alpha={','.join(map(str, LEVELS))}")
    model.fit(table.peer_inputs(table.train), table.targets(table.train))
    return np.sort(model.predict(table.peer_inputs(rows)), 1)


def mapie_bounds(table: Table) -> np.ndarray:
    """Conformalise CatBoost's quantiles on a fifth of the training rows."""
    from mapie.regression import ConformalizedQuantileRegressor

    kept, held = train_test_split(table.train, test_size=0.2, random_state=0)
    found = catboost_quantiles(replace(table, train=kept), pd.concat([held, table.test]))
    places = np.arange(len(found))[:, None]
    peer = ConformalizedQuantileRegressor([Answers(found[:, each]) for each in (0, -1, 2)], 0.9, prefit=True)
    peer.conformalize(places[: len(held)], table.targets(held))
    return peer.predict_interval(places[len(held) :])[1][:, :, 0]


def pinball(truth: np.ndarray, found: np.ndarray) -> float:
    return np.mean([mean_pinball_loss(truth, each, alpha=level) for each, level in zip(found.T, LEVELS, strict=True)])


def quantiles(tables: Tables) -> None:
    print("| Table | Pinball loss over CatBoost's | Below | Above | MAPIE's below | Above | Width over MAPIE's |")
    losses, widths = [], []
    for table in (each for each in tables() if not each.classes and each.name != "claims"):
        truth, found = (
            table.targets(table.test),
            fit_ours(table).model.predict(table.test, quantiles=LEVELS, coverage=0.9),
        )
        ours = pinball(truth, found.filter(like="quantile:").to_numpy())
        losses.append(ours / pinball(truth, catboost_quantiles(table, table.test)))
        cells = [f"{losses[-1]:.3f}", *[""] * 5]
        if not table.time:
            both = found[["lower", "upper"]].to_numpy(), mapie_bounds(table)
            misses = [100 * missed.mean() for each in both for missed in (truth < each[:, 0], truth > each[:, 1])]
            widths.append(np.diff(both[0]).mean() / np.diff(both[1]).mean())
            cells[1:] = [*map("{:.1f}".format, misses), f"{widths[-1]:.2f}"]
        print(f"| `{table.name}` | {' | '.join(cells)} |", flush=True)
    print(f"| **Geometric mean** | {gmean(losses):.3f} | | | | | {gmean(widths):.2f} |", flush=True)


def exact_shapley(model: Any, rows: pd.DataFrame, background: pd.DataFrame) -> np.ndarray:
    """Sum over every set of columns, with the other columns from every background row."""
    from nystrom.inference import Predictor

    predictor, owners = Predictor.of_network(model), np.array(model.schema.column_of_each_input)
    x, others, count = model.preprocess(rows).numpy(), model.preprocess(background).numpy(), owners.max() + 1
    members = (np.arange(2**count)[:, None] >> np.arange(count)) % 2 == 1

    def worth(taken: np.ndarray) -> np.ndarray:
        mixed = np.where(taken[owners], x[:, None], others).reshape(-1, len(owners))
        means = model.task.predictive_mean(torch.from_numpy(predictor.scores(mixed))).numpy()
        return means[:, getattr(model.task, "positive", 0)].reshape(len(x), -1).mean(1, dtype=float)

    worths, sizes = np.array(list(map(worth, members))), members.sum(1)
    weights = np.array([1 / (count * math.comb(count - 1, size)) if size < count else 0 for size in sizes])
    without = [np.flatnonzero(~members[:, column]) for column in range(count)]
    return np.array([weights[sets] @ (worths[sets + 2**each] - worths[sets]) for each, sets in enumerate(without)]).T


def contributions(tables: Tables) -> None:
    """The error is the summed distance from the exact values over their summed size. Times are of a first call."""
    from catboost import Pool

    print(f"| Table | Columns | Error | CatBoost's time for {TIMED_ROWS:,} rows | Ours over that |")
    ratios = []
    for table in (each for each in tables() if len(each.classes) <= 2 and len(each.train) <= 10_000):
        rows, error = table.test.sample(TIMED_ROWS, replace=True, random_state=0), ""
        if (count := table.train.shape[1] - 1) <= MOST_COLUMNS:
            short = replace(table, train=table.train[:EXACT_TRAINING_ROWS])
            model = fit_ours(short).model
            found = model.predict(rows[:EXACT_ROWS], contributions=True).filter(like="contribution:").to_numpy()
            exact = exact_shapley(model, rows[:EXACT_ROWS], short.train)[:, model.schema.used_inputs]
            error = f"{np.abs(found - exact).sum() / np.abs(exact).sum():.1%}"
        ours, peer, x = fit_ours(table).model, fit_catboost(table).model, table.peer_inputs(rows)
        began = time.perf_counter()
        peer.get_feature_importance(Pool(x, cat_features=list(x.select_dtypes("category"))), type="ShapValues")
        between = time.perf_counter()
        ours.predict(rows, contributions=True)
        ratios.append((time.perf_counter() - between) / (between - began))
        print(f"| `{table.name}` | {count} | {error} | {between - began:.2f} s | {ratios[-1]:.1f} |", flush=True)
    print(f"| **Geometric mean** | | | | {gmean(ratios):.1f} |", flush=True)


def drift(tables: Tables) -> None:
    """Each sample has its own training rows, since samples that share those would share their chance differences."""
    print("| Table | Unshifted samples flagged | Shifts found | Other columns flagged with a shift |")
    for table in (each for each in tables() if not each.time and 4 * DRIFT_ROWS <= len(each.train) <= 30_000):
        rows, outcomes = pd.concat([table.train, table.test]), []
        numbers = [name for name in rows.select_dtypes("number") if name not in (table.target, *table.codes)]
        for seed in range(DRIFT_SAMPLES):
            train, new = train_test_split(rows, train_size=3 * DRIFT_ROWS, test_size=DRIFT_ROWS, random_state=seed)
            # Drift does not depend on the head.
            model = fit_ours(replace(table, train=train), seed, config="head/linear", trainer={"max_epochs": 0}).model
            plain = model.drift(new).drifted
            outcomes.append([plain.any(), np.nan, np.nan])
            if used := [name for name in numbers if name in plain.index]:
                name = used[seed % len(used)]
                shifted = model.drift(new.assign(**{name: new[name] + train[name].std() / 2})).drifted
                outcomes[-1][1:] = shifted[name], shifted.drop(name).any()
        cells = ["" if np.isnan(share) else f"{share:.0%}" for share in np.mean(outcomes, 0)]
        print(f"| `{table.name}` | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parts = {each.__name__: each for each in (counts, quantiles, contributions, drift)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--tables", nargs="+", help="Only the tables of these names.")
    parser.add_argument("--validation", action="store_true", help="Score the last fifth of the training rows.")
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    def tables() -> Iterator[Table]:
        for path in [*sorted((options.data / "tables").iterdir()), *sorted((options.data / "everyday").iterdir())]:
            if path.name in (options.tables or [path.name]):
                yield Table.read(path, validation=options.validation)

    print(f"{torch.get_num_threads()} threads")
    for name in options.only:
        print()
        parts[name](tables)


if __name__ == "__main__":
    main()

"""`nystrom.fit` on tables beside CatBoost, LightGBM and xRFM, all at their defaults and on the same threads.

The error is the RMSE, or for classes the root of the Brier score. A peer that is not installed is left out, except
CatBoost, which the others are multiples of: pip install catboost xrfm

Usage: python benchmarks/tables.py DATA_DIR [--suites NAME...] [--tables NAME...] [--models NAME...]
"""

import argparse
import importlib.util
import timeit
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from speed_timing import PREDICTED_ROWS
from table_models import Fitted, Table, fit_catboost, fit_lightgbm, fit_members, fit_ours, fit_xrfm, friedman

from nystrom.heads import BoostedTreesHead, GrowingHead

MODELS = {
    "CatBoost": ("catboost", fit_catboost),
    "LightGBM": ("lightgbm", fit_lightgbm),
    "xRFM": ("xrfm", fit_xrfm),
    **{preset: ("nystrom", partial(fit_ours, preset=preset)) for preset in ("fast", "balanced", "best")},
    "trees": ("nystrom", partial(fit_members, kind=BoostedTreesHead)),
    "kernel": ("nystrom", partial(fit_members, kind=GrowingHead)),
    **{name: ("nystrom", partial(fit_ours, config=name)) for name in ("head/table", "head/table_compact")},
}


class Suite(NamedTuple):
    folder: str | None
    models: tuple[str, ...]
    seeds: int = 1
    most_rows: int | None = None


SUITES = {
    "small": Suite("tables", ("LightGBM", "xRFM", "fast", "balanced", "best"), seeds=3),
    "first300": Suite("tables", ("LightGBM", "balanced"), most_rows=300),
    # On the CPU xRFM takes over ten minutes and 12 GiB for 40,000 rows.
    "everyday": Suite("everyday", ("LightGBM", "fast", "balanced")),
    "million": Suite(None, ("balanced",)),
}
#: Its targets are counts over an exposure, which the RMSE does not suit.
LEFT_OUT = "claims"
TIMES = {"fit": "Fit", "rows": f"{PREDICTED_ROWS:,} rows", "frame": "One-row frame", "dict": "One dict"}


def tables_of(suite: Suite, options: argparse.Namespace) -> Iterator[Table]:
    if suite.folder is None:
        yield Table("friedman", friedman(1_000_000), friedman(PREDICTED_ROWS, seed=1))
        return
    for path in sorted((options.data / suite.folder).iterdir()):
        if path.name in options.tables if options.tables else path.name != LEFT_OUT:
            yield Table.read(path, suite.most_rows, validation=options.validation)


def prediction_seconds(table: Table, fitted: Fitted, name: str) -> dict[str, float]:
    """Time ``predict`` on raw rows. CatBoost's have their dates and gaps converted already, and its dict is a list."""
    rows = table.test.iloc[np.arange(PREDICTED_ROWS) % len(table.test), :-1].reset_index(drop=True)
    if name == "CatBoost":
        rows = table.peer_inputs(rows)
        rows = rows.astype(dict.fromkeys(rows.select_dtypes("category"), str))
        method = fitted.model.predict_proba if table.classes else fitted.model.predict
        predict, record = partial(method, thread_count=torch.get_num_threads()), rows.iloc[0].tolist()
    else:
        predict, record = fitted.model.predict, rows[:1].to_dict("records")[0]

    def least(work: Callable[[], object], rounds: int) -> float:
        return min(timeit.repeat(work, number=1, repeat=rounds))

    inputs = {"rows": (rows, 2), "frame": (rows[:1], 50), "dict": (record, 50)}
    return {key: least(partial(predict, given), rounds) for key, (given, rounds) in inputs.items()}


def measure(table: Table, models: list[str], seeds: int) -> pd.DataFrame:
    """Return a row for each model, with the geometric mean of its errors and its mean times."""
    rows = []
    for seed in range(seeds):
        for name in models:
            fitted = MODELS[name][1](table, seed)
            rows.append({"model": name, "error": table.error(fitted.predict(table.test)), "fit": fitted.seconds})
            if seed == 0 and name in ("CatBoost", "fast", "balanced"):
                rows[-1] |= prediction_seconds(table, fitted, name)
            rows[-1]["size"] = fitted.size or np.nan
    by_model = pd.DataFrame(rows).groupby("model", sort=False)
    return by_model.mean().assign(error=by_model.error.agg(geometric_mean))


def geometric_mean(values: pd.Series) -> float:
    return float(np.exp(np.log(values).mean()))


def show_table(table: Table, found: pd.DataFrame) -> None:
    base, ratios = found.loc["CatBoost"], (found / found.loc["CatBoost"])[1:]
    cells = [f"{len(table.train):,}", f"{base.error:,.0f}" if base.error > 1e3 else f"{base.error:.4g}"]
    cells += [f"{error:.3f}" for error in ratios.error]
    times = {"fit": f"{base.fit:.1f} s", "rows": f"{1e3 * base.rows:.0f} ms", "dict": f"{1e6 * base['dict']:.0f} µs"}
    cells += [f"{own}: {' / '.join(ratios[key].dropna().map('{:.2f}'.format))}" for key, own in times.items()]
    print(f"| `{table.name}` | {' | '.join(cells)} |", flush=True)


def show_totals(results: pd.DataFrame, models: list[str]) -> None:
    def ratios(key: str) -> pd.DataFrame:
        values = results[key].unstack()[models]
        return values.div(values["CatBoost"], axis=0)

    seconds = results.fit.unstack().sum()
    totals = {
        "Error, geometric mean": ratios("error").agg(geometric_mean).map("{:.3f}".format),
        "Wins": (ratios("error") < 1).sum().map(str),
        "Worst": ratios("error").max().map("{:.3f}".format),
        "Total fit time": (seconds / seconds["CatBoost"]).map("{:.2f}".format),
        **{
            f"{title}, geometric mean": ratios(key).agg(geometric_mean).map("{:.2f}".format)
            for key, title in TIMES.items()
        },
        "Most stored numbers": results["size"].unstack().max().map("{:,.0f}".format),
    }
    for name, cells in totals.items():
        print(f"| **{name}** | | | {' | '.join(cells[models[1:]].replace('nan', ''))} | | | |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--models", nargs="+", choices=MODELS, help="In place of each suite's own.")
    parser.add_argument("--seeds", type=int, help="In place of each suite's own.")
    parser.add_argument("--validation", action="store_true", help="Score the last fifth of the training rows instead.")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    # The first fit imports the libraries and loads compiled code.
    fit_ours(Table("warm-up", friedman(3000), friedman(10)))
    for name in options.suites:
        suite = SUITES[name]
        installed = [each for each in options.models or suite.models if importlib.util.find_spec(MODELS[each][0])]
        models = list(dict.fromkeys(["CatBoost", *installed]))
        header = [name, "Rows", *models, TIMES["fit"], f"Predict {TIMES['rows']}", TIMES["dict"]]
        print(f"\n| {' | '.join(header)} |\n|---{'|---:' * (len(header) - 1)}|")
        results = {}
        for table in tables_of(suite, options):
            results[table.name] = measure(table, models, options.seeds or suite.seeds)
            show_table(table, results[table.name])
        show_totals(pd.concat(results), models)


if __name__ == "__main__":
    main()

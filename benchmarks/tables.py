"""`nystrom fit` on tables beside CatBoost, LightGBM and xRFM, all at their defaults and on the same threads.

The error is the RMSE, or for classes the root of the Brier score. A peer that is not installed is left out, except
CatBoost, which the others are multiples of: pip install catboost lightgbm xrfm

Usage: python benchmarks/tables.py DATA_DIR [--suites whole first300 large] [--tables NAME...] [--models NAME...]
"""

import argparse
import importlib.util
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from table_models import Table, fit_catboost, fit_command, fit_lightgbm, fit_xrfm

MODELS = {
    "CatBoost": ("catboost", fit_catboost),
    "LightGBM": ("lightgbm", fit_lightgbm),
    "xRFM": ("xrfm", fit_xrfm),
    "table": ("nystrom", fit_command),
    "table_compact": ("nystrom", partial(fit_command, config="head/table_compact")),
}
#: Each suite's folder, its most training rows, and the models that it leaves out.
SUITES = {
    "whole": ("tables", None, ()),
    "first300": ("tables", 300, ("table_compact",)),
    # On the CPU xRFM takes over ten minutes and 12 GiB for one of these.
    "large": ("large", None, ("xRFM", "table_compact")),
}


def measure(table: Table, models: list[str]) -> list[dict]:
    rows = []
    for model in models:
        fitted = MODELS[model][1](table)
        error = table.error(fitted.predict(table.test))
        rows.append(
            {"table": table.name, "model": model, "error": error, "seconds": fitted.seconds, "size": fitted.size}
        )
    return rows


def show_table(rows: list[dict]) -> None:
    base = rows[0]["error"]
    cells = [f"{base:,.0f}" if base > 1e3 else f"{base:.4g}", *(f"{row['error'] / base:.3f}" for row in rows[1:])]
    times = " / ".join(f"{row['seconds']:.1f}" for row in rows)
    print(f"| `{rows[0]['table']}` | {' | '.join(cells)} | {times} |", flush=True)


def show_totals(results: pd.DataFrame, models: list[str]) -> None:
    errors, seconds, sizes = (
        results.pivot(index="table", columns="model", values=name)[models] for name in ("error", "seconds", "size")
    )
    ratios = errors.div(errors["CatBoost"], axis=0)
    totals = {
        "Geometric mean": np.exp(np.log(ratios).mean()).map("{:.3f}".format),
        "Wins": (ratios < 1).sum().map(str),
        "Worst": ratios.max().map("{:.3f}".format),
        "Total fit time": (seconds.sum() / seconds["CatBoost"].sum()).map("{:.2f}×".format),
        "Most stored numbers": sizes.max().map(lambda size: f"{size:,.0f}" if size else ""),
    }
    for name, cells in totals.items():
        print(f"| **{name}** | | {' | '.join(cells.iloc[1:])} | |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--validation", action="store_true", help="Score the last fifth of the training rows instead.")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    installed = [name for name in MODELS if name in options.models and importlib.util.find_spec(MODELS[name][0])]
    for suite in options.suites:
        folder, most_rows, left_out = SUITES[suite]
        models = ["CatBoost", *(name for name in installed if name not in ("CatBoost", *left_out))]
        print(f"\n| {suite} | {' | '.join(models)} | Seconds |\n|---{'|---:' * (len(models) + 1)}|")
        results = []
        for path in sorted((options.data / folder).iterdir()):
            if not options.tables or path.name.partition(".")[0] in options.tables:
                results += measure(Table.read(path, most_rows, validation=options.validation), models)
                show_table(results[-len(models) :])
        show_totals(pd.DataFrame(results), models)


if __name__ == "__main__":
    main()

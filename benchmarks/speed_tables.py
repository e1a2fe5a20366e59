"""The rows for tables: prediction beside CatBoost."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from speed_timing import PREDICTED_ROWS, Row, duration, race
from table_models import Table, fit_catboost, fit_command

from nystrom.inference import Predictor

#: Classes and quantities, each with numbers alone and with categories.
TABLES = ("phoneme", "adult", "california", "diamonds")


def tables(data: Path) -> Iterator[Row]:
    """Both sides get rows that they have encoded before: a float32 array for us, and a ``Pool`` for CatBoost."""
    try:
        from catboost import Pool
    except ImportError:
        yield Row("Predict, tables", notes="Needs `pip install catboost`")
        return
    for name in TABLES:
        table = Table.read(data / "tables" / name)
        rows, peer = table.test.iloc[np.arange(PREDICTED_ROWS) % len(table.test)], fit_catboost(table)
        inputs = table.peer_inputs(rows)
        pool = Pool(inputs, cat_features=list(inputs.select_dtypes("category")))
        theirs = partial(peer.model.predict, pool, "RawFormulaVal", thread_count=torch.get_num_threads())
        for config in ("head/table_compact", "head/table"):
            fitted = fit_command(table, config)
            predictor, x = Predictor.of_network(fitted.model).compile(), fitted.model.preprocess(rows).numpy()
            error = table.error(fitted.predict(table.test)) / table.error(peer.predict(table.test))
            single = race(partial(predictor.scores, x[:1]), {}, 100).ours
            bulk = race(partial(predictor.scores, x), {"CatBoost": theirs}, 3)
            notes = f"{error:.2f}× its error; one row {duration(single)}"
            yield bulk.row(f"Predict, `{config}`, `{name}`, {PREDICTED_ROWS:,} rows", "CatBoost", notes)

"""The benchmark tables, and each model of them behind one interface."""

import io
import json
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

import nystrom
from nystrom.cli import main as command
from nystrom.inference import Predictor


def _last_fifth_apart(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    cut = len(rows) - len(rows) // 5
    return rows[:cut], rows[cut:]


@dataclass(frozen=True)
class Table:
    """Training and test rows. The last column is ``label`` for classes, and ``target`` for regression."""

    name: str
    train: pd.DataFrame
    test: pd.DataFrame

    @classmethod
    def read(cls, path: Path, most_rows: int | None = None, *, validation: bool = False) -> Self:
        """Read a folder of the two splits, or one file whose last fifth is the test."""
        if path.is_dir():
            train, test = (pd.read_csv(next(path.glob(f"{split}.csv*"))) for split in ("train", "test"))
        else:
            train, test = _last_fifth_apart(pd.read_csv(path))
        if validation:
            train, test = _last_fifth_apart(train)
        return cls(path.name.partition(".")[0], train[:most_rows], test)

    @property
    def target(self) -> str:
        return self.train.columns[-1]

    @property
    def classes(self) -> list[Any]:
        return sorted(self.train["label"].unique()) if self.target == "label" else []

    def targets(self, rows: pd.DataFrame) -> np.ndarray:
        """Return class indices, with -1 for a class that training lacks, or the quantities."""
        values = rows[self.target]
        return pd.Index(self.classes).get_indexer(values) if self.classes else values.to_numpy(float)

    def error(self, predicted: np.ndarray) -> float:
        """Return the error of the test rows' probabilities or quantities."""
        truth = self.targets(self.test)
        if not self.classes:
            return float(np.sqrt(np.mean((predicted.ravel() - truth) ** 2)))
        squares = ((predicted - (truth[:, None] == np.arange(len(self.classes)))) ** 2).sum(1) + (truth < 0)
        return float(np.sqrt(squares.mean()))

    def peer_inputs(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the inputs as a careful user gives them to a peer: dates as day counts, and text as categories."""
        columns = {}
        for name, known in self.train.drop(columns=self.target).items():
            if pd.api.types.is_numeric_dtype(known):
                columns[name] = rows[name].astype(float)
            elif known.dropna().str.fullmatch(r"\d{4}-\d\d-\d\d.*").all():
                columns[name] = (pd.to_datetime(rows[name]) - pd.Timestamp(0)) / pd.Timedelta(days=1)
            else:
                values = sorted({*known.dropna(), ""})
                columns[name] = pd.Categorical(rows[name].where(rows[name].isin(values), ""), values)
        return pd.DataFrame(columns)


@dataclass(frozen=True)
class Fitted:
    """``predict`` takes raw rows, and gives probabilities or quantities. ``size`` is our stored numbers."""

    predict: Callable[[pd.DataFrame], np.ndarray]
    seconds: float
    model: Any
    size: int = 0


def _fit_peer(table: Table, model: Any, encode: Callable[[pd.DataFrame], Any], **options: Any) -> Fitted:
    x, y = encode(table.train), table.targets(table.train)
    began = time.perf_counter()
    model.fit(x, y, **options)
    predict = model.predict_proba if table.classes else model.predict
    return Fitted(lambda rows: predict(encode(rows)), time.perf_counter() - began, model)


def fit_catboost(table: Table, seed: int = 0) -> Fitted:
    from catboost import CatBoostClassifier, CatBoostRegressor

    kind = CatBoostClassifier if table.classes else CatBoostRegressor
    model = kind(thread_count=torch.get_num_threads(), random_seed=seed, verbose=False, allow_writing_files=False)
    categories = list(table.peer_inputs(table.train).select_dtypes("category"))
    return _fit_peer(table, model, table.peer_inputs, cat_features=categories)


def fit_lightgbm(table: Table) -> Fitted:
    from lightgbm import LGBMClassifier, LGBMRegressor

    def encode(rows: pd.DataFrame) -> pd.DataFrame:
        # LightGBM refuses names with punctuation.
        inputs = table.peer_inputs(rows)
        return inputs.set_axis([f"x{place}" for place in range(inputs.shape[1])], axis=1)

    kind = LGBMClassifier if table.classes else LGBMRegressor
    return _fit_peer(table, kind(n_jobs=torch.get_num_threads(), verbose=-1), encode)


def fit_xrfm(table: Table) -> Fitted:
    """xRFM gets standardised and one-hot columns, standardised quantities, and 15% of the rows for validation."""
    from xrfm import xRFM

    numbers = table.peer_inputs(table.train).select_dtypes("number")
    centre, spread = numbers.mean(), numbers.std().replace(0, 1)

    def encode(rows: pd.DataFrame) -> torch.Tensor:
        inputs = table.peer_inputs(rows)
        inputs[numbers.columns] = ((inputs[numbers.columns] - centre) / spread).fillna(0)
        return torch.tensor(pd.get_dummies(inputs).to_numpy(np.float32))

    x, y, held = encode(table.train), torch.tensor(table.targets(table.train)), round(0.15 * len(table.train))
    shift, scale = (0.0, 1.0) if table.classes else (float(y.mean()), float(y.std()))
    y = y if table.classes else ((y - shift) / scale).float()[:, None]
    model = xRFM(device="cpu", verbose=False, **({"tuning_metric": "brier"} if table.classes else {}))
    began = time.perf_counter()
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        model.fit(x[held:], y[held:], x[:held], y[:held])
    predict = model.predict_proba if table.classes else model.predict
    return Fitted(lambda rows: np.asarray(predict(encode(rows))) * scale + shift, time.perf_counter() - began, model)


@cache
def _project() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory()


def fit_command(table: Table, config: str | None = None, seed: int = 0) -> Fitted:
    """Run `nystrom fit` in this process. Its time is the one that it prints, which leaves out imports and files."""
    flags = ["--data.task", "classification" if table.classes else "regression", "--seed_everything", str(seed)]
    with chdir(_project().name), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        table.train.to_csv("train.csv", index=False)
        command(
            ["fit", "--data.path", "train.csv", *flags, *(["-c", config] if config else []), "--results", "fit.json"]
        )
        results = json.loads(Path("fit.json").read_text())
        model = nystrom.load(results["checkpoint"])
        shutil.rmtree(Path(results["checkpoint"]).parents[1])
    predictor = Predictor.of_network(model)

    def predict(rows: pd.DataFrame) -> np.ndarray:
        outputs = model.task.link(torch.from_numpy(predictor.scores(model.preprocess(rows).numpy()))).numpy()
        names = list(map(str, model.classes))
        return outputs[:, [names.index(str(name)) for name in table.classes]] if table.classes else outputs

    return Fitted(predict, results["metrics"]["fit/seconds"], model, results["metrics"]["head/stored_numbers"])

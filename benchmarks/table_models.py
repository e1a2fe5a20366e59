"""The benchmark tables, and each model of them behind one interface."""

import io
import json
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

import nystrom
from nystrom.core.spec import describe
from nystrom.heads import Head
from nystrom.heads.defaults import preset_head
from nystrom.inference import stored_numbers


def _last_fifth_apart(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    cut = len(rows) - len(rows) // 5
    return rows[:cut], rows[cut:]


def friedman(count: int, seed: int = 0) -> pd.DataFrame:
    """Return rows of Friedman's first function, with 15 idle columns and a noise of 1."""
    random = np.random.default_rng(seed)
    x = random.random((count, 20), dtype=np.float32)
    target = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]
    return pd.DataFrame(x).add_prefix("x").assign(target=target + random.standard_normal(count))


@dataclass(frozen=True)
class Table:
    """Training and test rows. The last column is ``label`` for classes, and ``target`` for regression.

    Every model is told which columns hold ``codes``. ``time`` names the one by which the test rows come later.
    """

    name: str
    train: pd.DataFrame
    test: pd.DataFrame
    codes: Sequence[str] = ()
    time: str | None = None

    @classmethod
    def read(cls, path: Path, most_rows: int | None = None, *, validation: bool = False) -> Self:
        """Read a folder of the two splits, or one file whose last fifth is the test."""
        if path.is_dir():
            train, test = (pd.read_csv(next(path.glob(f"{split}.csv*"))) for split in ("train", "test"))
        else:
            train, test = _last_fifth_apart(pd.read_csv(path))
        if validation:
            train, test = _last_fifth_apart(train)
        about = json.loads((path / "about.json").read_text()) if (path / "about.json").exists() else {}
        return cls(path.name.partition(".")[0], train[:most_rows], test, **about)

    @property
    def target(self) -> str:
        return self.train.columns[-1]

    @cached_property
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
            if name in self.codes:
                values = sorted({*known.dropna().astype(str), ""})
                columns[name] = pd.Categorical(
                    rows[name].astype(str).where(rows[name].isin(known.dropna()), ""), values
                )
            elif pd.api.types.is_numeric_dtype(known):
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


def fit_lightgbm(table: Table, seed: int = 0) -> Fitted:
    from lightgbm import LGBMClassifier, LGBMRegressor

    def encode(rows: pd.DataFrame) -> pd.DataFrame:
        # LightGBM refuses names with punctuation.
        inputs = table.peer_inputs(rows)
        return inputs.set_axis([f"x{place}" for place in range(inputs.shape[1])], axis=1)

    kind = LGBMClassifier if table.classes else LGBMRegressor
    return _fit_peer(table, kind(n_jobs=torch.get_num_threads(), random_state=seed, verbose=-1), encode)


def fit_xrfm(table: Table, seed: int = 0) -> Fitted:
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
    model = xRFM(
        device="cpu", verbose=False, random_state=seed, **({"tuning_metric": "brier"} if table.classes else {})
    )
    began = time.perf_counter()
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        model.fit(x[held:], y[held:], x[:held], y[:held])
    predict = model.predict_proba if table.classes else model.predict
    return Fitted(lambda rows: np.asarray(predict(encode(rows))) * scale + shift, time.perf_counter() - began, model)


def predicted(model: Any, table: Table, rows: pd.DataFrame) -> np.ndarray:
    """Return one of our models' probabilities or quantities."""
    answers = model.predict(rows, probabilities=bool(table.classes))
    return answers[[f"probability:{name}" for name in table.classes] or "prediction"].to_numpy()


def fit_ours(table: Table, seed: int = 0, **settings: Any) -> Fitted:
    """Time a whole ``nystrom.fit`` on the raw frame, with its estimate."""
    settings |= {"task": "classification" if table.classes else "regression", "seed": seed, "time": table.time}
    began = time.perf_counter()
    model = nystrom.fit(table.train, table.target, kinds=dict.fromkeys(table.codes, "category"), **settings)
    return Fitted(partial(predicted, model, table), time.perf_counter() - began, model, stored_numbers(model.head))


def fit_members(table: Table, seed: int = 0, *, kind: type[Head]) -> Fitted:
    """Fit the default head with only its members of one kind."""
    head = describe(preset_head())
    blend = head["init_args"]["head"]["init_args"]
    for name in ("members", "spare_members"):
        blend[name] = [member for member in blend[name] if member["class_path"].endswith(kind.__name__)]
    return fit_ours(table, seed, head=head)

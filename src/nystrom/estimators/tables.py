"""``nystrom.fit``'s model of a table, as scikit-learn estimators."""

import copy
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.utils import Tags, _safe_indexing, check_array, check_consistent_length
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from nystrom.api import Model
from nystrom.api.fitting import fit_data
from nystrom.api.model import python_errors
from nystrom.core.errors import InputError
from nystrom.core.messages import counted
from nystrom.data import Dataset, Schema, as_table, read_dataset
from nystrom.estimators.base import HeadClassifier, HeadEstimator, checked_weights, unmasked
from nystrom.estimators.storage import pack_model, unpack_model
from nystrom.examples import Examples
from nystrom.fitting.data import SplitData
from nystrom.inference import Predictor
from nystrom.inference.answers import PREDICTIONS_ONLY, Answerer
from nystrom.model.unusual import report_far_rows

#: The name of the targets while they stand beside the columns of X.
_TARGET = "(target)"
#: The parameters that are settings of ``nystrom.fit`` by the same name, and what older pickles get for the others.
_DATA_SETTINGS = ("kinds", "drop", "time", "split_by", "id", "val_fraction", "exposure")
_SETTINGS = (*_DATA_SETTINGS, "metric", "refit", "assess", "backbone", "head", "preset", "time_limit", "objective")
_ADDED = dict.fromkeys((*_SETTINGS, "settings")) | {"refit": True, "assess": True, "config": (), "verbose": False}


class Arrays(NamedTuple):
    """What ``fit`` was given. Labels are indices into ``classes``, since scikit-learn has said which are distinct."""

    X: Any
    y: np.ndarray
    weights: np.ndarray | None
    classes: list[Any]


class _ArrayData(SplitData):
    def read_dataset(self, schema: Schema | None, labels_optional: bool) -> Dataset:
        X, y, weights, classes = self.in_memory
        # Where no column can help, the model predicts the prior, as other estimators do.
        choices = replace(self.choices, required=False)
        targets = [_TARGET] if y.ndim == 1 else [f"{_TARGET}{index}" for index in range(y.shape[1])]
        options: dict[str, Any] = {"target": targets, "task": "regression", "choices": choices, "roles": self.roles}
        if classes and self._objective:
            raise InputError(f"objective {self._objective!r} is for numbers. Use TableRegressor.")
        options["objective"] = "squared_error" if classes else self._objective
        dataset = read_dataset((X, y.astype(float)), validation=self.validation, **options)
        splits = dict(dataset.splits)
        if extra := len(y) - len(splits["train"].rows):
            raise InputError(f"X starts with {counted(extra, 'more header row')}. Remove as many from X and y.")
        if weights is not None:
            splits["train"] = replace(splits["train"], weights=torch.tensor(weights).float())
        schema = replace(dataset.schema, target=None)
        if not classes:
            return Dataset(schema, splits)
        for name, split in splits.items():
            assert split.targets is not None
            splits[name] = replace(split, targets=split.targets[:, 0].long())
        schema = replace(schema, task="classification", classes=classes, objective=None, nonnegative=[])
        return Dataset(schema, splits).with_target_summary()


class _TableModel(HeadEstimator):
    """What the classifier and the regressor have in common."""

    network_: Model
    objective: str | None = None
    exposure: str | None = None

    def __init__(
        self,
        *,
        kinds: Any = None,
        drop: Any = None,
        random_state: Any = None,
        time: str | None = None,
        split_by: str | None = None,
        id: str | None = None,
        metric: str | None = None,
        val_fraction: float | None = None,
        refit: bool = True,
        assess: bool = True,
        backbone: Any = None,
        head: Any = None,
        config: Any = (),
        settings: dict[str, Any] | None = None,
        verbose: bool = False,
        preset: str | None = None,
        time_limit: float | None = None,
        objective: str | None = None,
        exposure: str | None = None,
    ) -> None:
        self.objective, self.exposure = objective, exposure
        self.kinds, self.drop, self.random_state = kinds, drop, random_state
        self.time, self.split_by, self.id = time, split_by, id
        self.metric, self.val_fraction, self.refit, self.assess = metric, val_fraction, refit, assess
        self.backbone, self.head, self.config, self.settings, self.verbose = backbone, head, config, settings, verbose
        self.preset, self.time_limit = preset, time_limit

    @property
    def model_(self) -> Model:
        """The fitted model, as ``nystrom.fit`` returns it: for sets, bounds, novelty, reasons and reports."""
        check_is_fitted(self, "network_")
        return self.network_

    def _checked(self, X: Any, *, reset: bool) -> Any:
        """Return a frame as it is, since its columns are matched by name, and anything else as a checked array."""
        if hasattr(X, "columns"):
            return validate_data(self, X, skip_check_array=True) if reset else X
        return validate_data(self, unmasked(X), reset=reset, dtype=None, ensure_all_finite=False)

    def _check_targets(self, X: Any, y: Any, dtype: Any = None) -> np.ndarray:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        check_consistent_length(X, y)
        return check_array(unmasked(y), ensure_2d=False, dtype=dtype, input_name="y")

    def _fit_table(self, X: Any, y: np.ndarray, sample_weight: Any, validation: Any, **settings: Any) -> None:
        weights = None if sample_weight is None else checked_weights(sample_weight, len(y))
        if weights is not None:
            kept = np.flatnonzero(weights)
            X, y, weights = _safe_indexing(X, kept), y[kept], weights[kept]
        classes = self.classes_.tolist() if hasattr(self, "classes_") else []
        settings |= {name: getattr(self, name) for name in _SETTINGS if getattr(self, name) is not _ADDED[name]}
        settings |= self.settings or {}
        settings["seed_everything"] = self.random_state if isinstance(self.random_state, Integral) else self._seed()
        allow_import = settings.pop("allow_import", ())
        arrays = Arrays(X, y, weights, classes)
        self.network_ = fit_data(
            _ArrayData, arrays, validation, self.config, settings, allow_import, verbose=self.verbose
        )
        self._in_double = getattr(X, "dtype", None) == np.float64
        self._fold()

    def _fold(self) -> None:
        # As in scikit-learn, float64 rows get answers that do not depend on the other rows in their batch.
        self._predictor = Predictor.of_network(copy.deepcopy(self.network_).double()) if self._in_double else None

    def _network(self) -> Model:
        return self.model_

    @python_errors("X")
    def _predicted(self, X: Any, method: str) -> np.ndarray:
        model = self.model_
        names = list(getattr(self, "feature_names_in_", ())) or None
        rows, _ = model.schema.read(as_table(self._checked(X, reset=False), names))
        if self._predictor:
            report_far_rows(model, Examples.of(rows))
            return getattr(self._predictor, method)(rows[torch.arange(len(rows))].numpy())
        scores = torch.cat([batch["scores"] for batch in Answerer(model, PREDICTIONS_ONLY).measure_rows(rows)]).numpy()
        return scores.argmax(1) if method == "labels" else scores

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {**state, "network_": pack_model(self.network_)} if "network_" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({**_ADDED, **state})
        if "network_" in state:
            self.network_ = unpack_model(state["network_"])
            # Older pickles hold the model itself in double precision.
            if "_in_double" not in state:
                self._in_double = self.network_.head.output_scale.dtype == torch.float64
                self.network_.float()
            self._fold()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class TableClassifier(HeadClassifier, _TableModel):
    """A classifier of tables with numbers, categories, dates, texts and gaps: the model of ``nystrom.fit``.

    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> TableClassifier(assess=False, random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True

    Args:
        kinds: Columns mapped to "number", "category", "date", "text" or "image", where the guess is wrong.
        drop: Columns to leave out.
        class_weight: None, "balanced", or a dict from class to weight.
        random_state: Seeds every draw. A number is the ``seed`` of ``nystrom.fit``.
        assess: Keep what ``model_`` needs for its estimate, sets, bounds and novelty. On few rows that cross-validates,
            so turn it off within a search of your own.
        settings: Any further settings of ``nystrom.fit``.

    The other parameters are the arguments of ``nystrom.fit`` by the same name.
    """

    def __init__(
        self,
        *,
        kinds: Any = None,
        drop: Any = None,
        class_weight: Any = None,
        random_state: Any = None,
        time: str | None = None,
        split_by: str | None = None,
        id: str | None = None,
        metric: str | None = None,
        val_fraction: float | None = None,
        refit: bool = True,
        assess: bool = True,
        backbone: Any = None,
        head: Any = None,
        config: Any = (),
        settings: dict[str, Any] | None = None,
        verbose: bool = False,
        preset: str | None = None,
        time_limit: float | None = None,
    ) -> None:
        self.kinds, self.drop, self.class_weight, self.random_state = kinds, drop, class_weight, random_state
        self.time, self.split_by, self.id = time, split_by, id
        self.metric, self.val_fraction, self.refit, self.assess = metric, val_fraction, refit, assess
        self.backbone, self.head, self.config, self.settings, self.verbose = backbone, head, config, settings, verbose
        self.preset, self.time_limit = preset, time_limit

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, validation: tuple[Any, Any] | None = None) -> Self:
        """Fit to a DataFrame or an array of any dtype, and its labels. ``validation`` is another pair of those."""
        X = self._checked(X, reset=True)
        y = column_or_1d(self._check_targets(X, y), warn=True)
        labels = self._encode(y)
        if validation is not None:
            held_out = column_or_1d(self._check_targets(*validation))
            if unknown := np.setdiff1d(held_out, self.classes_).tolist():
                raise InputError(f"The validation rows have the class {unknown[0]!r}, but y does not. Remove them.")
            validation = validation[0], np.searchsorted(self.classes_, held_out).astype(float)
        weights = self._per_class(self.class_weight)
        if weights is not None and weights != "balanced":
            weights = compute_class_weight(weights, classes=self.classes_, y=y).tolist()
        self._fit_table(X, labels, sample_weight, validation, **({} if weights is None else {"class_weight": weights}))
        return self


class TableRegressor(RegressorMixin, _TableModel):
    """A regressor of such tables, for one target or several.

    Args:
        objective: "poisson" for counts, "gamma" for amounts above zero, or "tweedie" for amounts that are often zero.
        exposure: The column of X to which such targets are proportional.

    The other parameters are those of TableClassifier.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, validation: tuple[Any, Any] | None = None) -> Self:
        """Fit to a DataFrame or an array of any dtype, and its targets. ``validation`` is another pair of those."""
        X = self._checked(X, reset=True)
        y = self._check_targets(X, y, np.float64)
        self._flat = y.ndim == 1
        if validation is not None:
            validation = validation[0], self._check_targets(*validation, np.float64)
        self._fit_table(X, y, sample_weight, validation)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the targets, shaped like those in ``fit``."""
        scores = self._predicted(X, "scores")
        values = self.model_.task.predictive_mean(torch.from_numpy(scores)).numpy()
        return values[:, 0] if self._flat else values

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

"""The command's model of a table, from a raw DataFrame."""

import copy
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from nystrom.backbones import Identity
from nystrom.core.errors import InputError
from nystrom.data import as_table, read_frame
from nystrom.estimators.base import HeadClassifier, HeadEstimator
from nystrom.estimators.storage import pack_network, unpack_network
from nystrom.examples import Examples
from nystrom.heads.defaults import table_head
from nystrom.inference import Predictor
from nystrom.model.fitting import FitOptions, fit
from nystrom.model.network import Network


class _TableModel(HeadEstimator):
    """What the classifier and the regressor have in common. The fitted model is ``network_``."""

    kinds: Any
    drop: Any

    def _checked(self, X: Any, *, reset: bool) -> Any:
        """Return a frame as it is, since its columns are matched by name, and anything else as a checked array."""
        if hasattr(X, "columns"):
            return validate_data(self, X, skip_check_array=True) if reset else X
        return validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)

    def _check_targets(self, X: Any, y: Any, dtype: Any = None) -> np.ndarray:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        check_consistent_length(X, y)
        return check_array(y, ensure_2d=False, dtype=dtype, input_name="y")

    def _fit_table(self, X: Any, targets: np.ndarray, sample_weight: Any, options: FitOptions) -> None:
        classes = self.classes_.tolist() if hasattr(self, "classes_") else None
        dataset = read_frame(X, torch.tensor(targets), classes=classes, kinds=self.kinds, drop=self.drop or ())
        train = dataset.splits["train"]
        data = self._weighted(Examples.of(train.rows, train.targets, seed=self._seed()), sample_weight)
        network = Network(Identity(), table_head(), dataset.schema)
        fit(network, data, options)
        self.network_ = network.double() if getattr(X, "dtype", None) == np.float64 else network
        self._predictor = Predictor.of_network(network)

    def _network(self) -> Network:
        check_is_fitted(self, "network_")
        return copy.deepcopy(self.network_).float()

    def _predicted(self, X: Any, method: str) -> np.ndarray:
        check_is_fitted(self, "network_")
        X = self._checked(X, reset=False)
        names = list(getattr(self, "feature_names_in_", ())) or None
        return getattr(self._predictor, method)(self.network_.preprocess(as_table(X, names)).numpy())

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {**state, "network_": pack_network(self.network_)} if "network_" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "network_" in state:
            self.network_ = unpack_network(state["network_"])
            self._predictor = Predictor.of_network(self.network_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class TableClassifier(HeadClassifier, _TableModel):
    """A classifier of tables with numbers, categories, dates and gaps, under a kernel that it learns.

    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> TableClassifier(random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True

    Args:
        kinds: Columns mapped to "number", "category" or "date", where the guess is wrong.
        drop: Columns to leave out.
        class_weight: None, "balanced", or a dict from class to weight.
        random_state: Seeds every draw.
    """

    def __init__(
        self, *, kinds: Any = None, drop: Any = None, class_weight: Any = None, random_state: Any = None
    ) -> None:
        self.kinds, self.drop, self.class_weight, self.random_state = kinds, drop, class_weight, random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to a DataFrame or an array of any dtype, and its labels."""
        X = self._checked(X, reset=True)
        y = column_or_1d(self._check_targets(X, y), warn=True)
        labels, weights = self._encode(y), None
        if self.class_weight is not None:
            weights = compute_class_weight(self.class_weight, classes=self.classes_, y=y).tolist()
        self._fit_table(X, labels, sample_weight, FitOptions(class_weight=weights))
        return self


class TableRegressor(RegressorMixin, _TableModel):
    """A regressor of such tables, for one target or several. The parameters are those of TableClassifier."""

    def __init__(self, *, kinds: Any = None, drop: Any = None, random_state: Any = None) -> None:
        self.kinds, self.drop, self.random_state = kinds, drop, random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to a DataFrame or an array of any dtype, and its targets."""
        X = self._checked(X, reset=True)
        y = self._check_targets(X, y, np.float64)
        self._flat = y.ndim == 1
        self._fit_table(X, y, sample_weight, FitOptions())
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the targets, shaped like those in ``fit``."""
        values = self._predicted(X, "scores")
        return values[:, 0] if self._flat else values

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

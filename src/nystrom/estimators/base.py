"""What the estimators share: validation, seeds, and prediction from a fitted head."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse, special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data
from torch import Tensor

from nystrom.backbones import Identity
from nystrom.core.errors import InputError
from nystrom.core.sources import CHUNK_NUMBERS
from nystrom.data import Schema
from nystrom.data.formats.frames import as_array
from nystrom.estimators.storage import pack, unpack
from nystrom.examples import Examples
from nystrom.fitting.fit import fit_to_features
from nystrom.heads import Head
from nystrom.inference import Predictor, export
from nystrom.landmarks import Given
from nystrom.model.network import Network
from nystrom.tasks import make_task

FLOATS = [np.float64, np.float32]
#: Without weights, copies are merged only among this many rows, where leave-one-out would meet both of a pair.
MERGED_ROWS = 2048


@dataclass(frozen=True)
class Matrix:
    """A dense or sparse matrix as a source of rows. Only what is read becomes dense."""

    values: Any
    dtype: torch.dtype | None = None

    def __len__(self) -> int:
        return self.values.shape[0]

    def __getitem__(self, index: Tensor) -> Tensor:
        rows = self.values[index.numpy()]
        return torch.from_numpy(rows.toarray() if sparse.issparse(rows) else np.asarray(rows)).to(self.dtype)


def unmasked(values: Any) -> Any:
    """Return a NumPy array as a plain one with gaps for masked values, since scikit-learn reads what a mask hides."""
    return as_array(values) if isinstance(values, np.ndarray) else values


def checked_rows(estimator: BaseEstimator, X: Any, *y: Any, **options: Any) -> Any:
    """Return ``X`` as a dense or CSR matrix of finite floats, and with it any ``y``."""
    return validate_data(estimator, unmasked(X), *map(unmasked, y), accept_sparse="csr", dtype=FLOATS, **options)


def checked_weights(sample_weight: Any, count: int, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Return the weights of some of ``count`` rows."""
    weights = _check_sample_weight(unmasked(sample_weight), np.empty((count, 0)), ensure_non_negative=True)[rows]
    if not weights.any():
        raise InputError("Every sample weight is zero. Give some rows a weight above zero.")
    return weights


class HeadEstimator(BaseEstimator):
    """An estimator whose ``fit`` fits a head, kept as ``head_``."""

    random_state: Any
    head_: Head
    _predictor: Predictor | None

    def _examples(self, X: Any, targets: np.ndarray | None, dtype: torch.dtype | None = None) -> Examples:
        # Torch takes no reversed view, and a copy has none.
        tensor = None if targets is None else torch.from_numpy(targets.copy())
        return Examples.of(Matrix(X, dtype), tensor, seed=self._seed())

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _weighted(self, data: Examples, sample_weight: Any) -> Examples:
        """Return the examples with their weights, so that a weight of 2 gives the model that a repeated row gives."""
        if sample_weight is not None:
            weights = checked_weights(sample_weight, len(data.source), data.rows.numpy())
            data = data if (weights == 1).all() else replace(data, weights=torch.tensor(weights))
        if data.weights is None and len(data) > MERGED_ROWS:
            return data
        merged = data.merged(by_targets=True)
        return data if data.weights is None and len(merged) == len(data) else merged

    def _given(self, landmarks: Any) -> Given:
        """Return the user's landmarks. A DataFrame's columns are matched to those of ``X`` by name."""
        names, columns = list(getattr(self, "feature_names_in_", ())), list(getattr(landmarks, "columns", ()))
        if names and any(isinstance(column, str) for column in columns):
            if missing := [name for name in names if name not in columns]:
                raise InputError(f"The landmarks have no column {missing[0]!r}. Give them the columns of X.")
            landmarks = landmarks[names]
        try:
            return Given(check_array(as_array(landmarks), ensure_2d=False))
        except (ValueError, TypeError) as error:
            cause = str(error).splitlines()[0].rstrip(".:")
            raise InputError(f"Cannot use the given landmarks: {cause}. Give an array of rows like X.") from error

    def _fit_head(self, head: Head, data: Examples, dtype: torch.dtype | None = None, **options: Any) -> None:
        """Fit ``head`` as the command would, with further ``ModelSettings`` as keywords, and keep it in ``dtype``."""
        fit_to_features(head, data, **options)
        self.head_ = head.to(dtype)
        self._predictor = Predictor(head)

    def _predicted(self, X: Any, method: str) -> np.ndarray:
        """Return what the predictor's ``method``, "scores" or "labels", gives for the rows."""
        check_is_fitted(self, "head_")
        X = checked_rows(self, X, reset=False)
        predict = getattr(self._predictor, method)
        if not sparse.issparse(X):
            return predict(X)
        size = max(1, CHUNK_NUMBERS // X.shape[1])
        return np.concatenate([predict(X[start : start + size].toarray()) for start in range(0, X.shape[0], size)])

    def export(self, path: str | os.PathLike[str], *, raw: bool = False, **options: Any) -> Path:
        """Write an ``.onnx`` or ``.pt2`` file that takes float32 rows, as ``nystrom.inference.export`` does."""
        return export(self._network(), path, raw=raw, **options)

    def _network(self) -> Network:
        check_is_fitted(self, "head_")
        classes = self.classes_.tolist() if hasattr(self, "classes_") else []
        task = make_task(classes, len(self.head_.output_scale))
        schema = Schema("features", task.name, classes, (self.n_features_in_,), n_targets=task.n_outputs)
        return Network(Identity(), self.head_, replace(schema, objective=getattr(self, "objective", None))).eval()

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in super().__getstate__().items() if name != "_predictor"}
        return {**state, "head_": pack(self.head_)} if "head_" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # Older pickles hold the head itself, and its predictor.
        if isinstance(state.get("head_"), dict):
            self.head_ = unpack(state["head_"])
            self._predictor = Predictor(self.head_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class HeadClassifier(ClassifierMixin, HeadEstimator):
    """A classifier whose head gives calibrated logits."""

    def _encode(self, y: np.ndarray) -> np.ndarray:
        """Set ``classes_``, and return each label's index."""
        check_classification_targets(y)
        self.classes_, indices = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(f"y has {len(self.classes_)} class. Give labelled rows of at least two classes.")
        return indices

    def _per_class(self, setting: Any) -> Any:
        """Return a setting with a number for each class. A Series indexed by classes is a dict, whatever its order."""
        is_by_class = hasattr(setting, "to_dict") and set(setting.index) <= set(self.classes_.tolist())
        return setting.to_dict() if is_by_class else setting

    def decision_function(self, X: Any) -> np.ndarray:
        """Return logits (n, c), or for two classes the log odds (n,) of the second."""
        logits = self._predicted(X, "scores")
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each class's probability, in the order of ``classes_``."""
        return special.softmax(self._predicted(X, "scores").astype(np.float64), axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's class."""
        indices = self._predicted(X, "labels")
        return self.classes_.take(indices)

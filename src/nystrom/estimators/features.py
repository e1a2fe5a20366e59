"""A drop-in for scikit-learn's Nystroem."""

import warnings
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import KERNEL_PARAMS
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from nystrom.estimators.base import Matrix, checked_rows, unmasked
from nystrom.estimators.builders import kernel_named, make_kernel, warn_of_ignored
from nystrom.estimators.storage import pack, unpack
from nystrom.examples import Examples
from nystrom.features import Nystrom
from nystrom.kernels import Kernel
from nystrom.landmarks import Given


class NystromFeatures(Nystroem):
    """Nystroem with the same arguments, attributes and landmarks for a given ``random_state``.

    On dense rows the rbf, laplacian, chi2, polynomial and linear kernels, and any Kernel object, run on this
    package's Nyström layer, a chunk at a time. Other kernels, callables and sparse rows are left to scikit-learn.

    >>> NystromFeatures(n_components=5, random_state=0).fit_transform(np.eye(8)).shape
    (8, 5)
    """

    def _settings(self) -> dict[str, Any]:
        """Return the kernel's settings that the user gave."""
        named = {"gamma": self.gamma, "degree": self.degree, "coef0": self.coef0}
        pairs = [*(self.kernel_params or {}).items(), *named.items()]
        return {name: value for name, value in pairs if value is not None}

    def _own_kernel(self, width: int) -> Kernel | None:
        if isinstance(self.kernel, Kernel):
            return make_kernel(self.kernel, **self._settings())
        if self.kernel not in ("rbf", "laplacian", "chi2", "poly", "polynomial", "linear"):
            return None
        defaults = {"gamma": 1.0 if self.kernel == "chi2" else 1 / width, "degree": 3, "coef0": 1.0}
        gamma, degree, coef0 = (self._settings().get(name, default) for name, default in defaults.items())
        if gamma <= 0 or coef0 < 0 or degree != int(degree):
            return None
        return kernel_named(self.kernel, gamma, int(degree), coef0)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Draw the landmarks from ``X``."""
        self._validate_params()
        if isinstance(self.kernel, str) and self.kernel in KERNEL_PARAMS:
            warn_of_ignored(self.kernel, self._settings(), KERNEL_PARAMS[self.kernel])
        self._layer = None
        rows = checked_rows(self, X)
        rows = rows.toarray() if sparse.issparse(rows) and isinstance(self.kernel, Kernel) else rows
        kernel = None if sparse.issparse(rows) else self._own_kernel(rows.shape[1])
        if kernel is None:
            return super().fit(X, y)
        if self.n_components > len(rows):
            warnings.warn(f"n_components > n_samples, so all {len(rows)} rows are landmarks.", stacklevel=2)
        self.component_indices_ = check_random_state(self.random_state).permutation(len(rows))[: self.n_components]
        self.components_ = rows[self.component_indices_]
        drawn = Given(self.components_, check_rank=False)
        self._layer = Nystrom(kernel, landmarks=drawn).initialize(torch.tensor(self.components_))
        self.normalization_ = self._layer.mixing.numpy()
        self._n_features_out = len(self.components_)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the (n, n_components) features."""
        check_is_fitted(self)
        if self._layer is None:
            return super().transform(unmasked(X))
        data = Examples.of(Matrix(checked_rows(self, X, reset=False)))
        features = data.first.new_empty(len(data), self._n_features_out)
        for positions, rows in data.chunks():
            features[positions] = self._layer(rows).to(features)
        return features.numpy()

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {**state, "_layer": pack(state["_layer"])} if state.get("_layer") else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if isinstance(state.get("_layer"), dict):
            self._layer = unpack(state["_layer"])

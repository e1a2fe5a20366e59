"""Classifiers and a regressor."""

import warnings
from dataclasses import replace
from typing import Any, Self, get_args

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.class_weight import compute_class_weight

from nystrom.api.model import python_errors
from nystrom.core.errors import InputError, check_choice, check_count
from nystrom.data.formats.frames import as_array
from nystrom.data.targets.labels import Labels
from nystrom.data.targets.objectives import check_targets
from nystrom.estimators.base import HeadClassifier, HeadEstimator, checked_rows, checked_weights
from nystrom.estimators.builders import make_kernel, make_landmarks, make_solver
from nystrom.examples import Examples
from nystrom.features import FastNystrom, Nystrom
from nystrom.heads import Head, LinearHead, PartitionedHead
from nystrom.heads.defaults import PROJECTED_SCALE, projected_refinement
from nystrom.kernels import Gaussian, Kernel, Projection
from nystrom.landmarks import Given
from nystrom.solvers import Refinement, Ridge, Solver
from nystrom.tasks import make_task
from nystrom.tasks.tweedie import POWERS, Objective


def _partitioned(head: Head, parts: int) -> Head:
    check_count("n_partitions", parts)
    return head if parts in (None, 1) else PartitionedHead(head, parts)


class _NystromModel(HeadEstimator):
    """The parameters and the fit that the classifier and the regressor have in common."""

    n_components: int | None
    kernel: str | Kernel
    gamma: float | None
    landmarks: Any
    learn_landmarks: bool
    n_partitions: int
    degree: int
    coef0: float
    projection: int | None

    def _fit(self, X: Any, data: Examples, solver: Solver, **options: Any) -> None:
        check_count("n_components", self.n_components)
        check_count("projection", self.projection)
        count, learn = self.n_components, self._learns
        if count is not None and count > (total := len(data.source)):
            warnings.warn(f"n_components is {count}, but there are {total} rows: using them all.", stacklevel=3)
        count = count and min(count, len(data))
        method = self.landmarks if self.landmarks is not None else "kmeans" if learn else "uniform"
        if not isinstance(method, str):
            method = self._given(method)
            if self.n_components not in (None, given := len(method.points)):
                warnings.warn(f"n_components is {count}, but {given} landmarks are given: using those.", stacklevel=3)
        most = 240 if self.projection else 128 if learn else 1024
        if isinstance(method, str) and method == "uniform" and self.n_partitions == 1:
            # Nystroem's own draw, so that one random_state gives the same model in both libraries.
            drawn = check_random_state(self.random_state).permutation(len(data.source))[: count or most]
            merged = len(data) < len(data.source) or data.weights is not None
            rows = data.rows if merged and len(drawn) >= len(data) else torch.from_numpy(drawn)
            method = Given(data.read(rows).numpy(), check_rank=False)  # type: ignore[arg-type]
        features = Nystrom(
            self._kernel(),
            count,
            landmarks=make_landmarks(method),
            max_landmarks=most,
            whitening="none" if learn else "cholesky",
            learn_landmarks=learn,
        )
        refinement = projected_refinement() if self.projection else Refinement()
        expert = LinearHead(features, refinement=refinement) if learn else LinearHead(features, solver)
        dtype = torch.float64 if X.dtype == np.float64 else None
        self._fit_head(_partitioned(expert, self.n_partitions), data, dtype, **options)

    def _kernel(self) -> Kernel:
        kernel = make_kernel(self.kernel, self.gamma, self.degree, self.coef0)
        if self.projection is None:
            return kernel
        if isinstance(self.kernel, Kernel) or not isinstance(kernel, Gaussian):
            raise InputError(
                f"kernel is {self.kernel!r}, but a projection is learned under 'rbf'. Drop one of the two."
            )
        return Gaussian(self.gamma, None if self.gamma else PROJECTED_SCALE, metric=Projection(self.projection))

    @property
    def _learns(self) -> bool:
        return bool(self.learn_landmarks or self.projection)

    @property
    def _precision(self) -> torch.dtype | None:
        # Gradient steps gain nothing from double precision.
        return torch.float32 if self._learns else None


class _WeightedClassifier(HeadClassifier):
    class_weight: Any

    def _labelled(self, X: Any, y: np.ndarray, sample_weight: Any, dtype: torch.dtype | None = None) -> Examples:
        data = self._weighted(self._examples(X, self._encode(y), dtype), sample_weight)
        if self.class_weight is None:
            return data
        weights = compute_class_weight(self._per_class(self.class_weight), classes=self.classes_, y=y)
        return data.weighted(weights.tolist())


class NystromClassifier(_WeightedClassifier, _NystromModel):
    """A kernel classifier on Nyström features, fitted in closed form.

    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> NystromClassifier(n_components=20, random_state=0).fit(X, y).score(X, y) > 0.95
    True

    Args:
        n_components: Landmarks, in each partition. None is up to 1,024, or up to 128 if they are learned.
        kernel: "rbf", "laplacian", "poly", "linear", "chi2", "additive_chi2", "arc_cosine", or a Kernel object.
        gamma: The bandwidth, as in scikit-learn. None is chosen from the data.
        alpha: The penalty, as in Ridge. None is chosen by leave-one-out.
        landmarks: "uniform" (as Nystroem draws them), "stratified", "kmeans", "rpcholesky" or an array. None is
            uniform, or k-means to start learning from.
        learn_landmarks: Train the landmarks, their bandwidths and the read-out by gradient; ``alpha`` and
            ``solver`` then play no part.
        n_partitions: Leaves, each with its own landmarks; a row visits one.
        random_state: Seeds every draw.
        solver: "ridge", "logistic" or "svm".
        class_weight: None, "balanced", or a dict from class to weight.
        degree: The polynomial kernel's power.
        coef0: The polynomial kernel's constant.
        projection: Learn a projection to this many dimensions, and the landmarks there; by default up to 240.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: str | Kernel = "rbf",
        gamma: float | None = None,
        alpha: float | None = None,
        landmarks: Any = None,
        learn_landmarks: bool = False,
        n_partitions: int = 1,
        random_state: Any = None,
        solver: str = "ridge",
        class_weight: Any = None,
        degree: int = 3,
        coef0: float = 1.0,
        projection: int | None = None,
    ) -> None:
        self.projection = projection
        self.n_components, self.kernel, self.gamma, self.alpha = n_components, kernel, gamma, alpha
        self.landmarks, self.learn_landmarks, self.n_partitions = landmarks, learn_landmarks, n_partitions
        self.random_state, self.solver, self.class_weight = random_state, solver, class_weight
        self.degree, self.coef0 = degree, coef0

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to rows and their labels."""
        X, y = checked_rows(self, X, y)
        self._fit(X, self._labelled(X, y, sample_weight, self._precision), make_solver(self.solver, self.alpha))
        return self


class NystromRegressor(RegressorMixin, _NystromModel):
    """Kernel ridge regression on Nyström features, for one target or several.

    >>> X = np.linspace(0, 6, 200)[:, None]
    >>> NystromRegressor(n_components=20, random_state=0).fit(X, np.sin(X[:, 0])).predict([[np.pi / 2]]).round(2)
    array([1.])

    Args:
        fit_intercept: Fit a constant, as Ridge does. Without it, and with every row a landmark, this is KernelRidge.
        objective: "poisson" for counts, "gamma" for amounts above zero, or "tweedie" for amounts that are often zero.
            ``alpha`` is then the penalty beside the summed deviance of the targets divided by their mean.

    The other parameters are those of NystromClassifier.
    """

    #: What older pickles have.
    objective = "squared_error"

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: str | Kernel = "rbf",
        gamma: float | None = None,
        alpha: float | None = None,
        landmarks: Any = None,
        learn_landmarks: bool = False,
        n_partitions: int = 1,
        random_state: Any = None,
        fit_intercept: bool = True,
        degree: int = 3,
        coef0: float = 1.0,
        projection: int | None = None,
        objective: str = "squared_error",
    ) -> None:
        self.projection, self.objective = projection, objective
        self.n_components, self.kernel, self.gamma, self.alpha = n_components, kernel, gamma, alpha
        self.landmarks, self.learn_landmarks, self.n_partitions = landmarks, learn_landmarks, n_partitions
        self.random_state, self.fit_intercept, self.degree, self.coef0 = random_state, fit_intercept, degree, coef0

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, exposure: Any = None) -> Self:
        """Fit to rows and their targets, which may be proportional to each row's ``exposure``."""
        check_choice("objective", self.objective, get_args(Objective))
        X, y = checked_rows(self, X, y, multi_output=True, y_numeric=True)
        self._flat = y.ndim == 1
        y = np.asarray(y, dtype=np.float64).reshape(len(y), -1)
        with python_errors():
            check_targets(Labels.of_array(y, "y"), self.objective, training=True)
        if exposure is not None:
            exposure = self._checked_exposure(exposure, len(y))
            weights = 1 if sample_weight is None else checked_weights(sample_weight, len(y))
            y, sample_weight = y / exposure, weights * exposure[:, 0] ** (2 - POWERS[self.objective])
        data = replace(self._examples(X, y, self._precision), task=make_task((), y.shape[1], None, self.objective))
        solver = Ridge(self.alpha, self.fit_intercept)
        self._fit(X, self._weighted(data, sample_weight), solver, objective=self.objective)
        return self

    def _checked_exposure(self, exposure: Any, count: int) -> np.ndarray:
        if self.objective not in POWERS:
            raise InputError("An exposure needs a log link. Give objective='poisson', 'gamma' or 'tweedie'.")
        values = as_array(exposure).astype(np.float64).reshape(-1, 1)
        if len(values) != count:
            raise InputError(f"There are {len(values):,} exposures for {count:,} rows. Give one a row.")
        if len(wrong := np.flatnonzero(~((values > 0) & np.isfinite(values)))):
            raise InputError(f"The exposure of row {wrong[0]} is {values[wrong[0], 0]}. Give a number above 0.")
        return values

    def predict(self, X: Any, *, exposure: Any = None) -> np.ndarray:
        """Return the targets, shaped like those in ``fit``. Without an ``exposure`` they are for one unit of it."""
        scores = torch.from_numpy(self._predicted(X, "scores"))
        values = make_task((), scores.shape[1], None, self.objective).link(scores).numpy()
        if exposure is not None:
            values = values * self._checked_exposure(exposure, len(values))
        return values[:, 0] if self._flat else values

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class FastNystromClassifier(_WeightedClassifier):
    """Fast-Nys: many structured landmarks for the price of a few.

    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> FastNystromClassifier(random_state=0).fit(X, y).score(X, y) > 0.95
    True

    Args:
        n_seeds: Seeds, in each partition. Each stands for as many landmarks as the padded rows have columns.
        kernel: "rbf", "poly", or a Kernel object of dot products.
        structure: The transform, "haar" or "hadamard".
        max_rows: The most landmarks kept of each seed.
        seeding: "random", "kmeans" or "learned".

    The other parameters are those of NystromClassifier.
    """

    def __init__(
        self,
        n_seeds: int = 4,
        *,
        kernel: str | Kernel = "rbf",
        gamma: float | None = None,
        alpha: float | None = None,
        structure: Any = "haar",
        max_rows: int | None = 256,
        seeding: Any = "learned",
        n_partitions: int = 1,
        random_state: Any = None,
        solver: str = "ridge",
        class_weight: Any = None,
        degree: int = 3,
        coef0: float = 1.0,
    ) -> None:
        self.n_seeds, self.kernel, self.gamma, self.alpha = n_seeds, kernel, gamma, alpha
        self.structure, self.max_rows, self.seeding, self.n_partitions = structure, max_rows, seeding, n_partitions
        self.random_state, self.solver, self.class_weight = random_state, solver, class_weight
        self.degree, self.coef0 = degree, coef0

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to rows and their labels."""
        X, y = checked_rows(self, X, y)
        data = self._labelled(X, y, sample_weight)
        kernel = make_kernel(self.kernel, self.gamma, self.degree, self.coef0)
        features = FastNystrom(kernel, min(self.n_seeds, len(data)), self.structure, self.max_rows, self.seeding)
        expert = LinearHead(features, make_solver(self.solver, self.alpha))
        self._fit_head(_partitioned(expert, self.n_partitions), data)
        return self

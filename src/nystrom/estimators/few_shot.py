"""A classifier for a few labelled rows among many unlabelled ones."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch

from nystrom.core.errors import InputError, check_count
from nystrom.estimators.base import HeadClassifier, checked_rows
from nystrom.estimators.builders import make_kernel
from nystrom.features import Nystrom
from nystrom.heads import LinearHead
from nystrom.kernels import Gaussian, Kernel
from nystrom.solvers import Ridge


class FewShotClassifier(HeadClassifier):
    """Spreads a few labels over the unlabelled rows, and fits a Nyström head to the result.

    As in ``sklearn.semi_supervised``, a label of -1 marks an unlabelled row. Prediction needs no graph.

    >>> from sklearn.datasets import make_moons
    >>> X, truth = make_moons(300, noise=0.05, random_state=0)
    >>> y = np.where(np.arange(300) < 6, truth, -1)
    >>> FewShotClassifier(random_state=0).fit(X, y).score(X, truth) > 0.95
    True

    Args:
        n_components: The most landmarks.
        class_prior: The classes' shares of the unlabelled rows: "uniform", or a number for each of ``classes_``.
            None pulls them only gently towards the labels' proportions.
        gamma: The Gaussian kernel's bandwidth, as in scikit-learn. None is chosen from the data, and lets rows of
            64 or more columns be centred and scaled to unit length.
        alpha: The penalty, as in Ridge. None is chosen by leave-one-out.
        random_state: Seeds every draw.
        kernel: A Kernel object for the head, in place of the Gaussian one.
    """

    def __init__(
        self,
        n_components: int = 2048,
        *,
        class_prior: Any = None,
        gamma: float | None = None,
        alpha: float | None = None,
        random_state: Any = None,
        kernel: Kernel | None = None,
    ) -> None:
        self.kernel = kernel
        self.n_components, self.class_prior = n_components, class_prior
        self.gamma, self.alpha, self.random_state = gamma, alpha, random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to rows and their labels, of which most may be -1. Only the weights of labelled rows count."""
        check_count("n_components", self.n_components)
        X, y = checked_rows(self, X, y)
        # NumPy turns the -1 in a list of strings into text.
        missing = (y == -1) | (y == "-1")
        if missing.all():
            raise InputError("Every label in y is -1. Give labelled rows of at least two classes.")
        labels = np.array(y[~missing].tolist()) if y.dtype == object and missing.any() else y[~missing]
        data = self._examples(X, self._encode(labels))
        unlabeled = torch.from_numpy(missing)
        data = replace(data, rows=data.rows[~unlabeled], unlabeled=data.rows[unlabeled])
        data = self._weighted(data, sample_weight)

        usual = Gaussian(self.gamma, normalize=None if self.gamma is None else False)
        kernel = usual if self.kernel is None else make_kernel(self.kernel, self.gamma)
        head = LinearHead(Nystrom(kernel, max_landmarks=self.n_components, whitening="cholesky"), Ridge(self.alpha))
        self._fit_head(head, data, class_prior=self._per_class(self.class_prior))
        return self

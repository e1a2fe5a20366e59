"""From scikit-learn's flat parameters to kernels, landmarks and solvers."""

import copy
from collections.abc import Callable, Collection, Mapping
from typing import Any

from nystrom.core.errors import InputError, check_choice
from nystrom.core.messages import warn
from nystrom.kernels import ArcCosine, Chi2, Gaussian, Kernel, Laplacian, Linear, Polynomial
from nystrom.landmarks import KMeans, Landmarks, RPCholesky, Uniform
from nystrom.solvers import SVM, Logistic, Ridge, Solver

_DEFAULTS = {"gamma": None, "degree": 3, "coef0": 1.0}


def warn_of_ignored(kernel: str, given: Mapping[str, Any], used: Collection[str]) -> None:
    """Warn of each given setting that the kernel does not use, and that a search would therefore vary in vain."""
    for name, value in given.items():
        if name not in used:
            warn(f"{name} is {value!r}, but the {kernel} kernel has no {name} and ignores it. Leave it out.")


def make_kernel(name: str | Kernel, gamma: float | None = None, degree: int = 3, coef0: float = 1.0) -> Kernel:
    """Return the kernel of that name or a copy of the one given, and warn of any setting that it ignores."""
    settings = {"gamma": gamma, "degree": degree, "coef0": coef0}
    given = {key: value for key, value in settings.items() if value != _DEFAULTS[key]}
    if isinstance(name, Kernel):
        for key in given:
            raise InputError(f"{key} is {given[key]!r}, but the kernel is an object. Give it to {type(name).__name__}.")
        return copy.deepcopy(name)
    kernel = kernel_named(name, gamma, degree, coef0)
    used = ["gamma"] if getattr(kernel, "given_gamma", None) else []
    warn_of_ignored(name, given, settings if isinstance(kernel, Polynomial) else used)
    return kernel


def kernel_named(name: str, gamma: float | None, degree: int, coef0: float) -> Kernel:
    """Return the kernel of that name; a ``gamma`` of None is taken from the data."""
    makers: dict[str, Callable[[], Kernel]] = {
        "rbf": lambda: Gaussian(gamma),
        "laplacian": lambda: Laplacian(gamma),
        "chi2": lambda: Chi2(gamma),
        "additive_chi2": lambda: Chi2(form="additive"),
        "poly": lambda: Polynomial(gamma, degree=degree, offset=coef0),
        "linear": Linear,
        "arc_cosine": ArcCosine,
    }
    name = {"gaussian": "rbf", "polynomial": "poly"}.get(name, name)
    check_choice("kernel", name, makers)
    return makers[name]()


def make_landmarks(choice: Any) -> Landmarks:
    """Return the method of that name, or landmarks that are already given."""
    if isinstance(choice, Landmarks):
        return choice
    methods: dict[str, type[Landmarks]] = {
        "uniform": Uniform,
        "stratified": Uniform,
        "kmeans": KMeans,
        "rpcholesky": RPCholesky,
    }
    check_choice("landmarks", choice, methods)
    return methods[choice]()


def make_solver(name: str, alpha: float | None) -> Solver:
    """Return the read-out of that name."""
    solvers: dict[str, type[Solver]] = {"ridge": Ridge, "logistic": Logistic, "svm": SVM}
    check_choice("solver", name, solvers)
    return solvers[name](alpha)

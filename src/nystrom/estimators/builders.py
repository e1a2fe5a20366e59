"""From scikit-learn's flat parameters to kernels, landmarks and solvers."""

from collections.abc import Callable
from typing import Any

from nystrom.core.errors import check_choice
from nystrom.kernels import ArcCosine, Chi2, Gaussian, Kernel, Laplacian, Linear, Polynomial
from nystrom.landmarks import Given, KMeans, Landmarks, RPCholesky, Uniform
from nystrom.solvers import SVM, Logistic, Ridge, Solver


def make_kernel(name: str, gamma: float | None, degree: int = 3, coef0: float = 1.0) -> Kernel:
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
    """Return the method of that name, or the given array of landmarks."""
    if not isinstance(choice, str):
        return Given(choice)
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

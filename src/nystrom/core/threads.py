"""Keeping the libraries' threads out of each other's way."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any


def one_blas_thread() -> AbstractContextManager[object]:
    """Keep SciPy's BLAS to one thread. Between torch's calls its idle threads spin, and take the cores from torch's."""
    return _openblas().limit(limits=1)


@cache
def _openblas() -> Any:
    import scipy.linalg  # noqa: F401  The controller finds only libraries that are loaded.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(internal_api="openblas")

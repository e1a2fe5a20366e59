import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
import torch
from numba.core import caching

from nystrom.inference.fused.elementary import exp2
from nystrom.ops import chi2_distances, hadamard
from nystrom.ops.cpu import runtime, transforms
from nystrom.ops.cpu.simd import LANES, at, load, store
from nystrom.ops.transforms import seeded_products


@pytest.fixture
def threads(monkeypatch):
    """Set the thread count that kernels see, and have them divide even tiny work."""
    monkeypatch.setattr(runtime, "_OPERATIONS_PER_THREAD", 1)
    return lambda count: monkeypatch.setattr(torch, "get_num_threads", lambda: count)


def results(x):
    x = x.clone().requires_grad_()
    values = [chi2_distances(x, x[:9]), hadamard(x), seeded_products(x, x[:2], "haar", 30)]
    return values + [torch.autograd.grad(value.square().sum(), x)[0] for value in values]


def test_obeys_torch_thread_count(threads):
    threads(1)
    assert runtime.in_parallel(lambda *_: threading.get_ident(), 10, 10) == [threading.get_ident()]
    threads(3)
    assert runtime.in_parallel(lambda *share: share, 10, 10) == [(0, 3), (3, 6), (6, 10)]


def test_threads_do_not_change_results(threads):
    x = torch.rand(201, 64)
    threads(1)
    wanted = results(x)
    threads(3)
    with ThreadPoolExecutor(4) as callers:
        for found in callers.map(results, [x] * 4):
            torch.testing.assert_close(found, wanted, atol=1e-2, rtol=1e-4)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system cannot fork.")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_gets_its_own_pool(threads):
    threads(2)
    x = torch.rand(8, 64)
    wanted = hadamard(x)
    loader = torch.utils.data.DataLoader(
        [x], None, num_workers=1, collate_fn=hadamard, multiprocessing_context="fork", timeout=60
    )
    assert torch.equal(next(iter(loader)), wanted)


def test_compiled_code_is_cached_on_disk():
    hadamard(torch.ones(64))
    assert any(name.endswith(".nbc") for name in os.listdir(transforms._transform.stats.cache_path))  # noqa: PTH208


def test_compiles_where_no_cache_can_be_written(monkeypatch):
    def refuse(self):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    doubled = runtime.kernel(lambda x: 2 * x)
    assert doubled(2) == 4 and doubled.stats.cache_path is None


@numba.njit
def apply_exp2(x):
    for i in range(0, len(x), LANES):
        store(at(x, 0), i, exp2(load(at(x, 0), i)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_vectorised_exponential(dtype):
    exponents = np.append(np.linspace(-90, 0, 7997), [-1e30, -np.inf, np.nan]).astype(dtype)
    powers = exponents.copy()
    apply_exp2(powers)
    np.testing.assert_allclose(powers, np.exp2(exponents), rtol=16 * np.finfo(dtype).eps, atol=1e-28)

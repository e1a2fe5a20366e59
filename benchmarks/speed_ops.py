"""The rows for single ops."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics.pairwise import chi2_kernel
from speed_timing import Row, Work, duration, race, read, threads
from torch import Tensor

from nystrom.kernels import Chi2
from nystrom.ops import chi2_distances, hadamard
from nystrom.ops.transforms import next_power_of_two, seeded_products, transform_matrix


def uniform(*shape: int, device: str = "cpu") -> Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape))).to(device)


def chi2(_: Path) -> Iterator[Row]:
    x, z, gamma = uniform(1024, 512), uniform(256, 512), 0.01
    ours, peer = partial(Chi2(gamma), x, z), partial(chi2_kernel, x.numpy(), z.numpy(), gamma=gamma)
    result = race(ours, {"`chi2_kernel`": peer}, rounds=10)
    np.testing.assert_allclose(ours(), peer(), rtol=1e-4)
    yield result.row("Chi2 matrix, 1,024×256×512", "`chi2_kernel`", "the peer never uses a second thread")


def _hadamard_peers(x: Tensor) -> dict[str, Work]:
    """Return the peers that are installed. Like ours, each leaves its input alone and returns a new array."""
    peers: dict[str, Work] = {}
    with suppress(ImportError):
        import fht_cpu

        peers["fht-cpu"] = partial(fht_cpu.fht, x.numpy(), inplace=False)
    with suppress(ImportError):
        import pyfwht

        # On a CPU it has no float32.
        peers["pyfwht"] = partial(pyfwht.fwht, x.double().numpy(), backend="cpu")
    return peers


def hadamard_rows(_: Path) -> Iterator[Row]:
    for width in (256, 1024, 4096):
        x = uniform(4096, width)
        ours, peers = partial(hadamard, x), _hadamard_peers(x)
        absent = [f"{name} absent" for name in ("fht-cpu", "pyfwht") if name not in peers]
        peers["dense"] = partial(torch.matmul, x, transform_matrix("hadamard", width))
        # Importing a peer may have loaded another OpenMP, which needs the limit too.
        with threads(torch.get_num_threads()):
            heat = race(ours, peers, rounds=2)
            fastest = min(heat.peers, key=heat.peers.__getitem__)
            final = race(ours, {fastest: peers[fastest], "copy": x.numpy().copy}, rounds=20)
        np.testing.assert_allclose(ours(), peers[fastest](), atol=1e-5 * width)
        others = [f"{name} {duration(time)}" for name, time in heat.peers.items() if name != fastest]
        notes = "; ".join([f"{final.ours / final.peers['copy']:.1f}× a copy", *others, *absent])
        yield final._replace(compilation=heat.compilation).row(f"Hadamard, 4,096×{width:,}", fastest, notes)


def _products(work: str, x: Tensor, rounds: int) -> Row:
    width = next_power_of_two(x.shape[1])
    seeds = uniform(4, width).to(x)
    landmarks = (transform_matrix("haar", width).to(x) * seeds[:, None]).flatten(0, 1)[:, : x.shape[1]].contiguous()
    ours, dense = partial(seeded_products, x, seeds, "haar", width), partial(torch.matmul, x, landmarks.T)
    result = race(ours, {"dense `Ux`": dense}, rounds)
    torch.testing.assert_close(ours(), dense(), atol=1e-3, rtol=1e-4)
    return result.row(work, "dense `Ux`")


def haar_products(data: Path) -> Iterator[Row]:
    x = torch.from_numpy(read(data / "mnist", "test")[0])
    yield _products(f"Haar products, {len(x):,} MNIST rows, 4 seeds", x, rounds=3)


def gpu_products(_: Path) -> Iterator[Row]:
    work = "GPU Haar products, 16,384×1,024, 4 seeds"
    if torch.cuda.is_available():
        yield _products(work, uniform(16_384, 1024, device="cuda"), rounds=20)
    else:
        yield Row(work, peer="dense `Ux`")


def gpu_chi2(_: Path) -> Iterator[Row]:
    work, peer = "GPU chi2 and gradients, 4,096×512×512", "broadcast torch"
    if not torch.cuda.is_available():
        yield Row(work, peer=peer)
        return
    x, z = (uniform(rows, 512, device="cuda").requires_grad_() for rows in (4096, 512))

    def broadcast(x: Tensor, z: Tensor) -> Tensor:
        return ((x[:, None] - z).square() / (x[:, None] + z + 1e-30)).sum(2)

    def step(distances: Callable[[Tensor, Tensor], Tensor]) -> tuple[Tensor, ...]:
        return torch.autograd.grad(distances(x, z).sum(), (x, z))

    result = race(partial(step, chi2_distances), {peer: partial(step, broadcast)}, rounds=10)
    torch.testing.assert_close(step(chi2_distances), step(broadcast), atol=0.1, rtol=1e-3)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step(chi2_distances)
    peak = (torch.cuda.max_memory_allocated() - before) / 2**20
    yield result.row(work, peer, f"{peak:.0f} MiB")

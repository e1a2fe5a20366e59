"""Random draws: independent between the parts of a model, and cheap for wide rows."""

import tracemalloc

import pytest
import torch

from nystrom.core.slots import parts_of
from nystrom.features import Concat, Dense, Fastfood, FastNystrom, Nystrom, PseudoLandmarks, RandomFourier, Sequential
from nystrom.heads import LinearHead
from nystrom.kernels import Gaussian, Laplacian
from nystrom.landmarks import Uniform
from nystrom.ops.transforms import transform_matrix
from tests.samples import blobs

X, Y = blobs(d=8)
DRAWS = {
    "directions": lambda: RandomFourier(n_directions=4),
    "gaussians": lambda: Fastfood(stacks=1),
    "layers.0.weight": lambda: Dense([8]),
    "points": lambda: Nystrom(n_landmarks=8),
    "vectors": lambda: FastNystrom(seeds=2, seeding="random"),
    "recipes": lambda: PseudoLandmarks(max_landmarks=6, n_pseudo=8, landmarks=Uniform()),
}


@pytest.mark.parametrize("slot", DRAWS)
def test_equal_maps_side_by_side_differ_at_any_depth(slot):
    make = DRAWS[slot]
    both = [Concat([Concat([make(), make()]), make(), Concat([make(), make()])]).initialize(X) for _ in range(2)]
    first, again = (torch.stack([part.state_dict()[slot] for part in parts_of(each, type(make()))]) for each in both)
    assert len(first.unique(dim=0)) == 5
    assert torch.equal(first, again)


def test_equal_maps_in_sequence_differ():
    first, second = Sequential([RandomFourier(n_directions=4), RandomFourier(n_directions=4)]).initialize(X).maps
    assert not torch.equal(first.directions, second.directions)


def test_different_kernels_share_landmarks_but_not_a_random_start():
    maps = [Nystrom(kernel, 8, adaptive=True, whitening="random") for kernel in (Gaussian(), Laplacian())]
    first, second = Concat(maps).initialize(X).maps
    assert torch.equal(first.points, second.points)
    assert not torch.equal(first.mixing, second.mixing)


def test_a_random_read_out_is_no_copy_of_a_random_mixing():
    head = LinearHead(Nystrom(n_landmarks=40, adaptive=True, whitening="random")).initialize(X, Y)
    pair = torch.stack([head.weight.flatten(), head.features.mixing.flatten()[:120]])
    assert pair.corrcoef()[0, 1].abs() < 0.3


def test_pseudo_landmarks_are_not_the_real_ones():
    features = PseudoLandmarks(max_landmarks=6, n_pseudo=6, rule="triangle", landmarks=Uniform()).initialize(X)
    assert (features.recipes.amin(1) > 0.01).sum() >= 4


@pytest.mark.parametrize("name", ["haar", "hadamard"])
@pytest.mark.parametrize("rows", [1, 3, 8, 21, 32])
def test_the_first_rows_of_a_transform(name, rows):
    assert torch.equal(transform_matrix(name, 32, rows=rows), transform_matrix(name, 32)[:rows])


def test_fastfood_lengths_are_those_of_normal_vectors():
    features = Fastfood(stacks=500).initialize(X)
    squares = (features.lengths * features.gaussians.norm(dim=1, keepdim=True)).square()
    assert float(squares.mean()) == pytest.approx(8, rel=0.05)
    assert float(squares.var()) == pytest.approx(16, rel=0.15)


@pytest.mark.parametrize(
    "features", [Fastfood(), FastNystrom(seeds=2, rows=4), FastNystrom(seeds=2, rows=4, transform="hadamard")]
)
def test_wide_rows_need_no_square_matrix(features):
    """One of 8,192² entries would take 64 MiB even as bytes."""
    x = torch.rand(6, 8192)
    features.initialize(x)
    with torch.profiler.profile(profile_memory=True) as profile:
        tracemalloc.start()
        features.initialize(x)
        numpy_peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert numpy_peak < 2**25
    assert sum(max(event.self_cpu_memory_usage, 0) for event in profile.events()) < 2**25

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch

from nystrom.core.errors import InputError
from nystrom.examples import Examples
from nystrom.features.fast_nystrom import learn_seeds
from nystrom.kernels import Gaussian
from nystrom.landmarks import Given, KMeans, RPCholesky, Uniform
from nystrom.ops.transforms import transform_matrix
from nystrom.tasks import Classification
from tests.samples import blobs

KERNEL = Gaussian(0.5)


def test_every_prefix_is_stratified_and_unlabelled_rows_come_last():
    labels = torch.tensor([0] * 50 + [1] * 5 + [2] * 5)
    data = Examples(
        torch.randn(70, 2), torch.arange(60), labels, Classification((0, 1, 2)), unlabeled=torch.arange(60, 70)
    )
    rows = Uniform().choose(data, 70, KERNEL).rows
    for count in (3, 9, 15):
        assert labels[rows[:count]].bincount().tolist() == [count // 3] * 3
    assert sorted(rows[60:].tolist()) == list(range(60, 70))
    assert torch.equal(rows, Uniform().choose(data, 70, KERNEL).rows)
    assert not torch.equal(rows, Uniform().choose(replace(data, seed=1), 70, KERNEL).rows)


def test_kmeans_finds_the_class_means():
    x, labels = blobs()
    means = torch.stack([x[labels == label].mean(0) for label in range(3)])
    assert torch.cdist(means, KMeans().choose(Examples.of(x), 3, KERNEL).points).amin(1).max() < 1e-3


def test_rpcholesky_draws_no_duplicate_before_it_must():
    data = Examples.of(torch.eye(5).repeat(30, 1))
    points, rows = RPCholesky().choose(data, 8, KERNEL)
    assert len(points[:5].unique(dim=0)) == 5
    assert len(rows.unique()) == 8


def test_given_landmarks_are_encoded_like_the_inputs(tmp_path):
    np.save(tmp_path / "own.npy", np.ones((2, 6)))
    data = replace(Examples.of(blobs()[0]), encode=lambda x: 2 * x)
    assert torch.equal(Given(str(tmp_path / "own.npy")).choose(data, 9, KERNEL).points, torch.full((2, 6), 2.0))
    with pytest.raises(InputError, match="shaped like the inputs"):
        Given([[1.0, 2.0]]).choose(data, 1, KERNEL)


@pytest.mark.parametrize("transform", ["haar", "hadamard"])
@pytest.mark.parametrize(("width", "rows"), [(8, 8), (5, 8), (7, 3)])
def test_seed_learning_never_raises_its_objective(transform, width, rows):
    points = torch.randn(300, width, generator=torch.Generator().manual_seed(width), dtype=torch.float64)
    padded, signs = torch.nn.functional.pad(points, (0, 8 - width)), transform_matrix(transform, 8, rows=rows)
    objective = []
    for rounds in range(10):
        centres = learn_seeds(points, padded[:3], transform, rows, rounds)[:, None] * signs
        objective.append(torch.cdist(padded, centres.flatten(0, 1)).amin(1).square().mean())
    assert all(after <= before + 1e-12 for before, after in pairwise(objective))
    assert objective[-1] < objective[0]

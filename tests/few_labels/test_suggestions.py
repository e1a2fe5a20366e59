from dataclasses import replace

import pytest
import torch

from nystrom.core.errors import InputError
from nystrom.few_labels import suggestions
from nystrom.few_labels.suggestions import suggest
from tests.few_labels.pools import blobs


def classes_of(pool, count, scores=None):
    return pool.truth[pool.data.unlabeled[suggest(pool.data, count, scores)]].tolist()


@pytest.mark.parametrize("width", [8, 64])
def test_without_labels_every_group_gets_one_and_the_largest_comes_first(width):
    chosen = classes_of(blobs([20, 150, 30, 25, 40], 0, width=width, noise=0.3), 5)
    assert sorted(chosen) == [0, 1, 2, 3, 4]
    assert chosen[0] == 1


def test_groups_that_have_labels_wait():
    pool = blobs([40] * 5, 1, noise=0.5)
    pool = pool._replace(data=pool.data.select(pool.data.targets < 3))
    assert sorted(classes_of(pool, 2)) == [3, 4]


def test_doubt_draws_suggestions():
    pool = blobs([60, 60, 40], 1, noise=1)
    centres = torch.stack([pool.data.source[pool.truth == label].mean(0) for label in range(3)])

    def unsure_of_the_last(x):
        return torch.eye(3)[torch.cdist(x, centres).argmin(1)] * torch.tensor([20.0, 20.0, 0.0])

    assert classes_of(pool, 1, unsure_of_the_last) == [2]


@pytest.mark.parametrize(("size", "noise"), [(1, 1), (2, 1), (30, 1), (30, 0)])
def test_all_rows_can_be_asked_for(size, noise):
    assert sorted(suggest(blobs([size], 0, noise=noise).data, size).tolist()) == list(range(size))


def test_more_rows_than_candidates(monkeypatch):
    monkeypatch.setattr(suggestions, "POOL_ROWS", 30)
    monkeypatch.setattr(suggestions, "CANDIDATES", 10)
    assert len(suggest(blobs([100], 0).data, 50).unique()) == 50


def test_the_seed_decides_and_the_shape_does_not():
    data = blobs([40] * 3, 1).data
    assert torch.equal(suggest(data, 6), suggest(replace(data, source=data.source.reshape(-1, 4, 4, 4)), 6))


@pytest.mark.parametrize("count", [0, 1.5, 11])
def test_a_bad_count_is_refused(count):
    with pytest.raises(InputError, match="count is"):
        suggest(blobs([10], 0).data, count)

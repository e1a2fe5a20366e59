from dataclasses import replace

import pytest
import torch
from sklearn.datasets import make_moons

from nystrom.core.errors import InputError
from nystrom.core.process_group import ProcessGroup
from nystrom.core.sources import Mapped
from nystrom.examples import Examples
from nystrom.features import Dense
from nystrom.few_labels import soft_labels
from nystrom.few_labels.soft_labels import add_soft_labels
from nystrom.few_labels.spreading import balance
from nystrom.fitting.fit import fit_to_features
from nystrom.heads import LinearHead, PartitionedHead, Prototypes
from nystrom.tasks import Classification, Regression
from tests.few_labels.pools import accuracy, blobs, hide, small_head


def spread(head, data, prior=None):
    feed = fit_to_features(head, data, class_prior=prior)
    return feed.examples("train", encoded=False) if feed.soft_labels else data


def fitted(data, prior=None):
    head = small_head()
    return head, spread(head, data, prior)


def gain(data, test):
    alone = small_head().initialize(replace(data, unlabeled=data.unlabeled[:0]))
    return accuracy(fitted(data)[0], test) - accuracy(alone, test)


def test_unlabelled_rows_help():
    assert gain(blobs([100] * 5, 2).data, blobs([200] * 5, 1, seed=1)) > 0.08


def test_a_lopsided_pool_does_no_harm():
    assert gain(blobs([300, 170, 95, 55, 30], 5).data, blobs([200] * 5, 1, seed=1)) > 0


def test_rows_of_no_known_class_do_no_harm():
    (data, _), (test, truth) = blobs([80] * 8, 5), blobs([200] * 8, 1, seed=1)
    known = replace(data.select(data.targets < 4), task=Classification((0, 1, 2, 3)))
    assert gain(known, hide(test.source[truth < 4], truth[truth < 4], 1)) >= 0


def test_plenty_of_labels_outweigh_the_guesses():
    pool = blobs([300] * 3, 150)
    assert fitted(pool.data)[1].weights[450:].sum() < 60
    assert gain(pool.data, blobs([300] * 3, 1, seed=1)) > -0.01


def test_one_label_follows_each_moon():
    x, y = make_moons(400, noise=0.05, random_state=0)
    pool = hide(torch.tensor(x), torch.tensor(y), 1)
    assert accuracy(fitted(pool.data)[0], pool) > 0.98


def test_guesses_that_held_out_labels_refute_are_dropped():
    # One class is rare, so a uniform prior is far from the truth.
    generator = torch.Generator().manual_seed(0)
    y = (torch.rand(900, generator=generator) < 0.04).long()
    x = torch.randn(900, 20, generator=generator)
    x[:, 0] += 3 * y
    data = Examples(x, torch.arange(200), y[:200], Classification((0, 1)), unlabeled=torch.arange(200, 900))
    head, used = fitted(data, "uniform")
    assert used is data and head(x).equal(small_head().initialize(replace(data, unlabeled=data.unlabeled[:0]))(x))


@pytest.mark.parametrize(("shots", "tolerance"), [(1, 0.2), (10, 0.12)])
def test_confidence_is_near_accuracy(shots, tolerance):
    head, test = fitted(blobs([100] * 8, shots, noise=3).data)[0], blobs([100] * 8, 1, noise=3, seed=1)
    confidence = head(test.data.source).detach().softmax(1).amax(1).mean()
    assert abs(confidence - accuracy(head, test)) < tolerance


def test_validation_rows_set_the_temperature():
    held_out = blobs([60] * 5, 60, seed=1).data
    head, _ = fitted(replace(blobs([60] * 5, 2).data, validation=held_out))
    logits = held_out.apply(head)
    losses = [torch.nn.functional.cross_entropy(logits * factor, held_out.targets) for factor in (0.7, 1, 1.4)]
    assert losses[1] == min(losses)


def test_returns_the_labels_then_the_guesses():
    data = blobs([50] * 3, 3).data
    soft = add_soft_labels(data, None, calibrate=True).examples
    assert torch.equal(soft.rows[:9], data.rows)
    assert torch.equal(soft.targets[:9], data.dense_targets())
    torch.testing.assert_close(soft.targets.sum(1), torch.ones(len(soft)))
    assert sorted(torch.cat([soft.rows, soft.unlabeled]).tolist()) == list(range(150))


def test_class_weights_pass_to_the_guesses():
    data = blobs([50] * 2, 3).data
    plain, weighted = fitted(data)[1], fitted(data.weighted([1.0, 5.0]))[1]
    torch.testing.assert_close(weighted.weights, plain.weights * (plain.targets @ torch.tensor([1.0, 5.0])))


def test_the_seed_decides_and_the_shape_does_not():
    data = blobs([50] * 3, 3).data
    maps = data.source.reshape(-1, 4, 4, 4)
    torch.testing.assert_close(fitted(replace(data, source=maps))[0](maps), fitted(data)[0](data.source))


def test_a_prior_sets_the_totals():
    soft = fitted(blobs([240, 60], 2, noise=4).data, [4, 1])[1]
    assert float(soft.targets[:, 0].mean()) == pytest.approx(0.8, abs=0.03)


def test_balance_moves_totals_as_far_as_it_is_pulled():
    guesses = (torch.randn(500, 2, generator=torch.Generator().manual_seed(0)) + torch.tensor([2.0, 0])).softmax(1)
    none, half, full = (float(balance(guesses, torch.full((2,), 0.5), pull)[:, 0].mean()) for pull in (0, 0.5, 1))
    assert none == pytest.approx(float(guesses[:, 0].mean()))
    assert none > half > full == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize("prior", ["balanced", [1, 1], [1, 0, 1], [1, float("nan"), 1], [1, None, 1], ["a"] * 3, 0.5])
def test_a_bad_prior_is_refused(prior):
    with pytest.raises(InputError, match="class_prior"):
        fitted(blobs([5] * 3, 1).data, prior)


def test_regression_has_nothing_to_spread():
    x = blobs([20], 1).data.source
    data = Examples(x, torch.arange(10), x[:10, :1], Regression(1), unlabeled=torch.arange(10, 20))
    assert fitted(data)[1] is data
    with pytest.raises(InputError, match="regression"):
        fitted(data, "uniform")


@pytest.mark.parametrize(("shots", "count"), [(1, 0), (1, 1), (1, 3), (5, 1), (5, 12)])
def test_tiny_pools(shots, count):
    pool = blobs([20] * 2, shots, noise=0.5)
    assert accuracy(fitted(replace(pool.data, unlabeled=pool.data.unlabeled[:count]), "uniform")[0], pool) == 1


@pytest.mark.parametrize("distinct", [1, 2])
def test_duplicate_rows(distinct):
    y = torch.arange(120) % 2
    pool = hide((y % distinct).float()[:, None].expand(-1, 3), y, 5)
    head = fitted(pool.data)[0]
    assert head(pool.data.source).isfinite().all()
    assert accuracy(head, pool) == distinct / 2


def test_a_class_without_labels_is_never_guessed():
    data = blobs([40] * 3, 3).data
    soft = fitted(data.select(data.targets != 1), "uniform")[1]
    assert soft.targets.shape[1] == 3
    assert not soft.targets[:, 1].any()


@pytest.mark.parametrize("make", [Prototypes, lambda: PartitionedHead(small_head(), 2)])
def test_other_heads(make):
    pool, head = blobs([60] * 3, 3, noise=1.5), make()
    spread(head, pool.data)
    assert accuracy(head, pool) > 0.95


def test_a_head_without_a_closed_form_gets_every_row_to_train_on():
    head = LinearHead(Dense([8]))
    assert len(spread(head, blobs([60] * 3, 3).data)) == 180
    assert (head.output_scale == 1).all()


def test_the_kernel_is_left_open_for_the_next_fit():
    kernel = fitted(blobs([40] * 3, 2).data)[0].features.kernel
    assert kernel.searchable
    assert kernel.normalize is None


def test_a_million_rows_cost_no_more_reads_than_the_graph_holds(monkeypatch):
    monkeypatch.setattr(soft_labels, "LABEL_NUMBERS", 2 * 296)
    x, reads = blobs([500] * 2, 1).data.source, []

    def read(rows):
        reads.append(len(rows))
        return x[rows % 1000]

    rows, source = torch.tensor([0, 1, 500, 501]), Mapped(torch.arange(10**6), read)
    soft = fitted(Examples(source, rows, rows // 500, Classification((0, 1)), unlabeled=torch.arange(1000, 10**6)))[1]
    assert len(soft) <= 300
    assert sum(reads) < 5000


def test_other_ranks_take_the_first_one_s_guesses():
    sent, data = [], blobs([40] * 3, 2).data

    class First(ProcessGroup):
        def broadcast(self, value):
            sent.append(value)
            return value

    class Second(ProcessGroup):
        def broadcast(self, value):
            return sent.pop(0)

    first = spread(LinearHead(), replace(data, world=First()))
    second = spread(LinearHead(), replace(data, source=data.source.flip(0), world=Second(rank=1)))
    assert torch.equal(first.targets, second.targets)

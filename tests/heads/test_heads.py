from dataclasses import replace

import pytest
import torch

from nystrom.examples import Examples
from nystrom.features import Nystrom
from nystrom.heads import LinearHead, LocalDeepKernel, PartitionedHead, Prototypes, default_head
from nystrom.kernels import Gaussian
from nystrom.solvers import Refinement, Ridge
from tests.samples import HEADS, accuracy, blobs, small_head


def board(n, seed=0):
    x = 4 * torch.rand(n, 2, generator=torch.Generator().manual_seed(seed))
    return x, x.floor().sum(1).long() % 2


def test_the_bandwidth_is_searched_unless_given():
    searched = LinearHead(Nystrom(Gaussian(), 100), Ridge()).initialize(*board(800))
    fixed = LinearHead(Nystrom(Gaussian(scale=1.0), 100), Ridge()).initialize(*board(800))
    assert searched.features.kernel.gamma > 2 * fixed.features.kernel.gamma
    assert accuracy(searched, *board(500, 1)) > 0.9


def test_normalisation_is_dropped_where_length_tells_the_class():
    labels = torch.arange(300) % 2
    x = torch.randn(300, 64, generator=torch.Generator().manual_seed(0)) * (1 + labels[:, None])
    head = default_head().initialize(x[:200], labels[:200])
    assert accuracy(head, x[200:], labels[200:]) > 0.95


def test_confidence_matches_accuracy():
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(4000, 3, generator=generator)
    labels = torch.multinomial((2 * x).softmax(1), 1, generator=generator)[:, 0]
    head = LinearHead(Nystrom(n_landmarks=30), Ridge()).initialize(x[:1000], labels[:1000])
    confidence = head(x[1000:]).softmax(1).amax(1).mean().item()
    assert confidence == pytest.approx(accuracy(head, x[1000:], labels[1000:]), abs=0.04)


def test_learned_landmarks_beat_as_many_fixed_ones():
    learned = LinearHead(Nystrom(None, 12, learn_landmarks=True, whitening="none"), refinement=Refinement(600))
    fixed = LinearHead(Nystrom(None, 12), Ridge())
    scores = [accuracy(head.initialize(*board(1500)), *board(500, 1)) for head in (learned, fixed)]
    assert scores[0] > scores[1] + 0.05


def test_class_weights_move_the_border():
    labels = (torch.arange(2000) % 20 == 0).long()
    x = torch.randn(2000, 1, generator=torch.Generator().manual_seed(0)) + 1.5 * labels[:, None]
    data = Examples.of(x, labels)
    plain, balanced = (LinearHead(solver=Ridge()).initialize(each) for each in (data, data.weighted("balanced")))
    assert accuracy(plain, x[labels == 1], 1) < 0.2
    assert accuracy(balanced, x[labels == 1], 1) > 0.7


def test_prototypes_choose_the_nearest_mean():
    x, labels = blobs()
    means, probes = torch.stack([x[labels == label].mean(0) for label in range(3)]), 3 * blobs(seed=2)[0].flip(1)
    assert torch.equal(Prototypes().initialize(x, labels)(probes).argmax(1), torch.cdist(probes, means).argmin(1))


def test_a_map_too_wide_to_solve_starts_at_random():
    head = LinearHead(Nystrom(None, 20, adaptive=True, per_channel=True), Ridge()).initialize(*blobs(30, 300))
    assert (head.features.width, head.solved, head.refinable) == (6000, False, True)


def test_a_row_visits_the_one_leaf_that_its_path_ends_in():
    x, labels = board(600)
    head = PartitionedHead(LinearHead(solver=Ridge()), 5).initialize(x, labels)
    seen = []
    for expert in head.experts:
        expert.register_forward_hook(lambda module, inputs, output: seen.append(len(output)))
    head(x)
    assert (len(seen), sum(seen)) == (5, 600)
    for row, leaf in zip(x[:50], head.route(x), strict=False):
        node = 0
        while node >= 0:
            node = int(head.branches[node, int((row - head.origin) @ head.normals[node] > head.offsets[node])])
        assert ~node == leaf


@pytest.mark.parametrize("name", HEADS)
def test_any_head_is_an_expert_even_of_empty_and_one_class_leaves(name):
    expert = small_head(name)
    expert = expert.experts[0] if isinstance(expert, PartitionedHead) else expert
    x, labels = 3 * torch.eye(2).repeat(35, 1), torch.arange(70) % 2
    head = PartitionedHead(expert, 3).initialize(replace(Examples.of(x, labels), validation=Examples.of(x, labels)))
    assert head.eval()(board(20)[0]).isfinite().all()
    assert not head.solved or accuracy(head, x, labels) == 1


def test_ldkl_predicts_from_the_nodes_on_one_path():
    x, labels = board(300)
    head = LocalDeepKernel(2, refinement=Refinement(50)).initialize(x, labels).eval()
    for row in x[:10]:
        point, node, total = torch.cat([(row - head.origin) / head.unit, torch.ones(1)]), 0, 0
        for level in range(3):
            total = total + (point @ head.gates[:, node]).tanh() * (point @ head.weight[:, node])
            node = 2 * node + 1 + int(level < 2 and point @ head.splits[:, node] > 0)
        torch.testing.assert_close(head(row[None])[0], total)

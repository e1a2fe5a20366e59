"""What every shipped head must do."""

import copy
from functools import cache

import pytest
import torch
from sklearn.metrics import r2_score

from nystrom.core.spec import build, describe
from nystrom.heads.defaults import default_head, preset_head, table_head
from nystrom.inference import fold
from nystrom.kernels.base import needs_nonnegative_inputs
from nystrom.workflows.configs import read_config
from tests.samples import HEADS, accuracy, blobs, overlapping, rings, small_head

X, LABELS = overlapping(150)
UNSEEN = overlapping(900, seed=1)
#: These add up a function of each column, so they cannot tell rings apart.
ADDITIVE = ("head/linear", "head/prototypes", "head/per_channel")


@pytest.fixture(params=HEADS)
def name(request):
    return request.param


def trained(name, x, targets):
    """Return the head after its start and, if that is random, after some steps."""
    head = small_head(name).initialize(x, targets)
    if not head.solved:
        torch.manual_seed(0)
        optimizer, classes = torch.optim.Adam(head.train().parameters(), 0.03), not targets.is_floating_point()
        for _ in range(80):
            optimizer.zero_grad()
            head.criterion(head(x), targets, torch.ones(len(x)), classes=classes).backward()
            optimizer.step()
    return head.eval()


@cache
def fitted(name):
    return trained(name, X, LABELS)


def test_shapes_and_a_batch_of_one(name):
    head = fitted(name)
    assert head(X).shape == (150, 3)
    torch.testing.assert_close(head(X[:1]), head(X)[:1], atol=0.02, rtol=0.01)


def test_comes_near_the_best_rule_for_overlapping_classes(name):
    x, labels = UNSEEN
    best = float((x[:, :3].argmax(1) == labels).float().mean())
    assert accuracy(fitted(name), x, labels) > best - 0.08


@pytest.mark.parametrize("name", [name for name in HEADS if name not in ADDITIVE])
def test_tells_rings_apart(name):
    (x, labels), (unseen, truth) = rings(300), rings(900, seed=1)
    # The command centres a table's columns, unless a kernel needs them positive.
    centre = 0 if needs_nonnegative_inputs(small_head(name)) else x.mean(0)
    # ReLUs without offsets grow in step with the radius, and a shrunk tree has too few nodes to close a circle.
    least = 0.68 if name in ("head/rks_relu", "head/ldkl") else 0.85
    assert accuracy(trained(name, x - centre, labels), unseen - centre, truth) > least


def test_traces_with_a_dynamic_batch(name):
    head = fitted(name)
    program = torch.export.export(fold(head), (X[:3].clone(),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    torch.testing.assert_close(program.module()(X).softmax(1), head(X).softmax(1), atol=0.01, rtol=0)


def test_every_parameter_has_a_gradient(name):
    head = copy.deepcopy(fitted(name)).train()
    x = torch.cat([X, torch.zeros(1, 4)]).requires_grad_()
    head.criterion(head(x), (torch.arange(151) + 1) % 3, torch.ones(151), classes=True).backward()
    assert x.grad.isfinite().all()
    for key, parameter in head.named_parameters():
        if parameter.requires_grad:
            assert parameter.grad.isfinite().all(), key
            assert parameter.grad.any(), key


def test_loads_into_a_blank_copy(name):
    head = fitted(name)
    again = build(describe(head)).eval()
    again.load_state_dict(head.state_dict())
    assert torch.equal(again(X), head(X))


def test_half_precision(name):
    head = fitted(name)
    with torch.autocast("cpu", torch.bfloat16):
        mixed = head(X)
    assert torch.equal(mixed, head(X))
    assert torch.equal(head(X.half()), head(X.half().float()))


def test_duplicate_landmarks(name):
    x, labels = blobs(3, d=4)[0].repeat(14, 1), LABELS[:3].repeat(14)
    head = small_head(name).initialize(x, labels).eval()
    assert head(X).isfinite().all()
    assert not head.solved or head(x).argmax(1).tolist() == labels.tolist()


def test_features_near_ten_thousand(name):
    head = small_head(name).initialize(X + 10_000, LABELS).eval()
    outputs = head(X + 10_000)
    assert outputs.isfinite().all()
    # Arc-cosine kernels measure angles from the origin, and from there these rows are one point.
    if head.solved and name not in ("head/rks_relu", "head/multi_kernel"):
        assert accuracy(head, UNSEEN[0] + 10_000, UNSEEN[1]) > 0.78


def test_regression_in_any_units(name):
    if name == "head/prototypes":
        with pytest.raises(ValueError, match="regression"):
            small_head(name).initialize(X, X[:, 0])
        return
    head, x = trained(name, X, 5000 + 100 * X[:, :2]), UNSEEN[0]
    assert r2_score(5000 + 100 * x[:, :2], head(x).detach()) > (0.85 if head.solved else 0.7)


def test_the_defaults_are_their_configs(name):
    head = build(read_config(name)["model"]["head"])
    assert (describe(head) == describe(default_head())) == (name == "head/adaptive_nystrom")
    assert (describe(head) == describe(table_head())) == (name == "head/table")
    for preset in ("fast", "balanced", "best"):
        assert (describe(head) == describe(preset_head(preset))) == (name == f"head/table_{preset}")

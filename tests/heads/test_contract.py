"""What every shipped head must do."""

import copy
from functools import cache

import pytest
import torch

from nystrom.core.spec import build, describe
from nystrom.heads import PartitionedHead, default_head
from nystrom.solvers import Refinement
from nystrom.workflows.configs import flatten, read_config, with_value
from tests.samples import HEADS, blobs

pytestmark = pytest.mark.parametrize("name", HEADS)
X, LABELS = blobs(90)
SMALLER = {"nystrom.features.RandomFourier": {"n_directions": 64}, "nystrom.features.Fastfood": {"stacks": 8}}


def blank(name):
    config = read_config(name)
    for key, value in SMALLER.get(flatten(config).get("model.head.features"), {}).items():
        config = with_value(config, f"model.head.features.{key}", value)
    head = build(config["model"]["head"])
    if isinstance(head, PartitionedHead):
        head = PartitionedHead(head.experts[0], 2)
    for part in head.modules():
        if isinstance(getattr(part, "refinement", None), Refinement):
            part.refinement.steps = 60
    return head


@cache
def fitted(name):
    return blank(name).initialize(X, LABELS).eval()


def test_shapes_and_a_batch_of_one(name):
    head = fitted(name)
    assert head(X).shape == (90, 3)
    torch.testing.assert_close(head(X[:1]), head(X)[:1], atol=0.02, rtol=0.01)
    if head.solved:
        x, labels = blobs(seed=1)
        assert (head(x).argmax(1) == labels).float().mean() > 0.9


def test_every_parameter_has_a_gradient(name):
    head = copy.deepcopy(fitted(name)).train()
    x = torch.cat([X, torch.zeros(1, 6)]).requires_grad_()
    head.criterion(head(x), (torch.arange(91) + 1) % 3, torch.ones(91), classes=True).backward()
    assert x.grad.isfinite().all()
    for key, parameter in head.named_parameters():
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
    x, labels = X[:3].repeat(14, 1), LABELS[:3].repeat(14)
    head = blank(name).initialize(x, labels).eval()
    assert head(X).isfinite().all()
    assert not head.solved or head(x).argmax(1).tolist() == labels.tolist()


def test_features_near_ten_thousand(name):
    head = blank(name).initialize(X + 10_000, LABELS).eval()
    outputs = head(X + 10_000)
    assert outputs.isfinite().all()
    # Arc-cosine kernels measure angles from the origin, and from there these rows are one point.
    if head.solved and name not in ("head/rks_relu", "head/multi_kernel"):
        assert (outputs.argmax(1) == LABELS).float().mean() > 0.9


def test_regression_in_any_units(name):
    if name == "head/prototypes":
        with pytest.raises(ValueError, match="regression"):
            blank(name).initialize(X, X[:, 0])
        return
    targets = 5000 + 100 * X[:, :2]
    head = blank(name).initialize(X, targets).eval()
    assert (head(X) - targets).square().mean().sqrt() < (60 if head.solved else 1000)


def test_only_the_adaptive_config_is_the_default(name):
    assert (describe(blank(name)) == describe(default_head())) == (name == "head/adaptive_nystrom")

"""Class names as examples: the maths, and which names say anything."""

import pytest
import torch
from torch.nn.functional import normalize

from nystrom.core.errors import InputError
from nystrom.data.targets.names import ClassNames, are_meaningful, as_phrase
from nystrom.few_labels.names import TELLING_EFFECT, Similarities


def clusters(count=120, classes=3, width=64):
    """Rows around a centre for each class, and names that are the centres shifted far off, all alike."""
    generator = torch.Generator().manual_seed(0)
    centres, labels = torch.randn(classes, width, generator=generator), torch.arange(count) % classes
    rows = 5 + centres[labels] + torch.randn(count, width, generator=generator)
    return Similarities(rows, centres + 3 * torch.randn(width, generator=generator)), labels


def test_an_anchor_is_its_name_plus_its_nearest_rows():
    found, _ = clusters()
    points, names = normalize(found.rows - found.rows.mean(0)), normalize(found.names - found.names.mean(0))
    for name, anchor in zip(names, found.anchors(), strict=True):
        nearest = sorted(points, key=lambda point: -float(point @ name))[:10]
        expected = normalize(name + normalize(sum(nearest), dim=0), dim=0)
        torch.testing.assert_close(normalize(anchor - found.centre, dim=0), expected)


def test_the_log_odds_are_a_ratio_of_normal_densities():
    found, labels = clusters()
    cosines = found.cosines - found.cosines.mean(1, keepdim=True)
    leads = cosines[torch.arange(9), labels[:9]] / cosines.std(correction=0)
    telling, useless = (torch.distributions.Normal(mean, 1).log_prob(leads).sum() for mean in (TELLING_EFFECT, 0))
    assert found.log_odds_of_telling(torch.arange(9), labels[:9]) == pytest.approx(float(telling - useless), rel=1e-4)
    assert found.log_odds_of_telling(torch.arange(9), labels[1:10]) < 0 < telling - useless


@pytest.mark.parametrize(("open_rows", "each"), [(100, 5), (15, 2), (3, 1)])
def test_the_best_matches_are_distinct_open_rows_of_their_class(open_rows, each):
    found, labels = clusters()
    positions, classes = found.best_matches(torch.arange(120) < open_rows, torch.full((3,), 5))
    assert len(positions.unique()) == 3 * each and positions.max() < open_rows
    assert classes.equal(labels[positions])


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("0 1 2", False),
        ("class_a class_b class_c", False),
        ("LABEL_0 LABEL_1", False),
        ("Cluster1 Cluster2", False),
        ("A B other", False),
        ("card_arrival card_linking", True),
        ("w2 payday 401k taxes", True),
        ("positive not_positive", True),
        ("猫 犬", True),
    ],
)
def test_codes_are_told_from_words(names, expected):
    assert are_meaningful(list(map(as_phrase, names.split()))) == expected


def test_labels_keep_their_spelling_and_get_their_descriptions():
    names = ClassNames.of({"Card arrival": "where is my card", "GetRefund": None})
    classes = names.classes_with(["card_arrival"])
    assert classes == ["GetRefund", "card_arrival"]
    assert names.phrases(classes) == ["Get Refund", "card arrival: where is my card"]
    assert ClassNames.of({0: "sport", 1: "money"}).phrases([0, 1]) == ["sport", "money"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (["refund"], "single name"),
        ("billing,refund", "single name"),
        ([], "no name"),
        (["a b", "A_B"], "both"),
        (["a", ""], "no name"),
        (["a", ["b"]], "no name"),
        ([{"a": "x"}, "b"], "need braces"),
        (["a|b", "c"], "several labels"),
        ({"a": ["x"], "b": "y"}, "Give a text"),
    ],
)
def test_bad_names_are_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        ClassNames.of(given)

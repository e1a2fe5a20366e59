"""What the shipped default for tables predicts under time, groups, copies and weights."""

import numpy as np
import pandas as pd
import pytest

import nystrom
from nystrom import NystromWarning


def clusters(count, size, seed=0):
    """Tight clusters of rows, each with a label of its own that nothing predicts."""
    random = np.random.default_rng(seed)
    centres, labels = random.normal(size=(count, 3)), random.integers(0, 2, count)
    member = np.arange(count * size) // size
    rows = pd.DataFrame(centres[member] + 0.05 * random.normal(size=(len(member), 3)), columns=list("uvw"))
    return rows.assign(member=member, y=labels[member])


def halves(count, seed=0):
    rows = pd.DataFrame(np.random.default_rng(seed).normal(size=(count, 2)), columns=["a", "b"])
    return rows.assign(y=np.where(rows.a + rows.b > 0, "u", "v"))


@pytest.mark.parametrize("role", ["time", "split_by"])
def test_it_is_unsure_of_later_rows_and_other_groups_that_cannot_be_known(role):
    rows = clusters(60, 4)
    model = nystrom.fit(rows[:120], assess=False, **{role: "member"})
    assert model.predict(rows[120:]).confidence.mean() < 0.7


def test_it_stays_sure_of_later_rows_that_can_be_known():
    rows = halves(300).assign(day=range(300))
    answers = nystrom.fit(rows[:120], time="day", assess=False).predict(rows[120:])
    assert (answers.prediction == rows.y[120:]).mean() > 0.9
    assert answers.confidence.mean() > 0.85


def test_it_learns_a_category_that_only_the_latest_rows_have():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=100), "a": random.normal(size=100)})
    new = (rows.index >= 82) & (rows.index % 2 == 0)
    rows["shop"] = np.where(new, "north", random.choice(["east", "west"], 100))
    rows["y"] = rows.a + 5 * new + 0.1 * random.normal(size=100)
    answers = nystrom.fit(rows, time="day", assess=False).predict(rows[new])
    assert (answers.prediction - rows.y[new]).abs().mean() < 0.5


def test_copies_do_not_make_it_sure_of_noise():
    rows = clusters(160, 1).drop(columns="member")
    model = nystrom.fit(pd.concat([rows[:60]] * 4), assess=False)
    assert model.predict(rows[60:]).confidence.mean() < 0.65


def test_it_is_as_sure_of_discrete_rows_as_their_copies_agree():
    random = np.random.default_rng(0)
    p, q = random.integers(0, 2, (2, 240))
    # Three of the four kinds of row decide the class, and the fourth is a toss.
    rows = pd.DataFrame({"p": p, "q": q, "y": np.where(p & q, np.arange(240) % 2, p ^ q)})
    confidence = nystrom.fit(rows, assess=False).predict(rows).confidence
    assert confidence[(p & q) == 0].min() > 0.9
    assert confidence[(p & q) == 1].max() < 0.7


def test_weights_decide_between_rows_that_disagree():
    rows = halves(60)
    both = pd.concat([rows.assign(w=1), rows.assign(w=9, y=rows.y.map({"u": "v", "v": "u"}))])
    new = halves(100, seed=1)
    assert (nystrom.fit(both, weight="w", assess=False).predict(new).prediction != new.y).mean() > 0.85


def test_one_huge_weight_is_capped_with_a_warning():
    rows, new = halves(80).assign(w=np.r_[1e9, np.ones(79)]), halves(100, seed=1)
    with pytest.warns(NystromWarning, match="Nearly all the weight is in 1 row"):
        model = nystrom.fit(rows, weight="w", assess=False)
    assert (model.predict(new).prediction == new.y).mean() > 0.85

"""Made-up columns of each kind, in their usual spellings: all are read alike, and none that predicts is lost."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nystrom.backbones.columns.profile import profile_of
from nystrom.data import read_dataset
from nystrom.data.leaks import note_leaks
from nystrom.data.tables.choices import ColumnChoices
from tests.data.checks import everything, refused, said
from tests.data.test_properties import quick

ROWS = 120
seeds = st.integers(0, 2**16)


def european(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


AMOUNTS = [
    *(form.format for form in ("{:.2f}", "{:,.2f}", "{:.2f} kg", "{:.2f}kg", "{:.2f} °C", "{:.2f} km/h", "{:.2f} m²")),
    *(form.format for form in ("${:,.2f}", "R$ {:.2f}", "EUR {:.2f}", "{:.2f} USD", "{:.2f}%", "{:.2f} sq ft")),
    "{:.2f} l/100km".format,
    lambda number: f"{european(number)} €",
    lambda number: f"{european(number)} %",
    lambda number: f"-${-number:,.2f}" if number < 0 else f"${number:,.2f}",
    lambda number: f"(£{-number:,.2f})" if number < 0 else f"£{number:,.2f}",
]
DAYS = ["%Y-%m-%d", "%d.%m.%Y", "%d.%m.%y", "%m/%d/%Y", "%d %b %Y", "%B %d, %Y", "%Y%m%d", "%Y-%m-%dT00:00:00"]
DURATIONS = [
    lambda minutes: f"{minutes} min",
    lambda minutes: f"{minutes // 60}h {minutes % 60}m",
    lambda minutes: f"{minutes // 60}:{minutes % 60:02}:00",
    lambda minutes: f"PT{minutes}M",
]
CATEGORIES = [
    ["1.2.10", "1.2.11", "1.3.12", "2.1.10", "2.4.15", "3.1.11"],
    ["1.2.10", "1.2.11", "1.3.12", "2.1.10", "2.4.15", "2.0.1"],
    ["2005-06", "2006-07", "2007-08", "2008-09", "2009-10", "2010-11"],
    ["2007/08", "2008/09", "2009/10", "2010/11", "2011/12", "2012/13"],
    ["19D", "7H", "3D", "22H", "14D", "9H"],
    ["1 year", "2 years", "3 years", "4 years", "5 years", "10+ years"],
    ["10 mg", "20 mg", "30 mg", "40 mg", "50 mg", "placebo"],
    ["1.1", "1.2", "1.9", "1.10", "1.11", "1.20"],
    ["Q1", "Q2", "Q3", "Q4", "Q5", "Q6"],
    ["1st", "2nd", "3rd", "4th", "5th", "6th"],
]
#: Measurements that look like ids.
LOOKALIKES = [
    lambda random: 100 + 5 * np.arange(ROWS),
    lambda random: np.arange(ROWS),
    lambda random: random.permutation(ROWS),
    lambda random: random.choice(np.arange(2000, 90_000), ROWS, replace=False),
    lambda random: random.integers(3 * 10**9, 9 * 10**9, ROWS),
]
RESPONSES = [np.sqrt, lambda share: np.sin(9 * share), lambda share: np.where(abs(share - 0.5) < 0.2, "a", "b")]


def read(cells, target=None, name="c", **options):
    noise = np.random.default_rng(0).normal(size=(2, len(cells)))
    frame = pd.DataFrame({name: cells, "x": noise[0], "y": noise[1] if target is None else target})
    return read_dataset(frame, **options)


def kind_of(cells, target=None, name="c", **options):
    schema = read(cells, target, name, **options).schema
    return {each.name: each.kind for each in (*schema.columns, *schema.blocks)}.get(name, "ignored")


def first_input(cells, **options):
    return everything(read(cells, **options).splits["train"].rows)[:, 0].numpy()


@pytest.mark.parametrize("spell", AMOUNTS)
@quick
@given(seed=st.integers(0, 2))
def test_amounts_are_their_numbers_as_inputs_and_as_targets(spell, seed):
    random = np.random.default_rng(seed)
    numbers = (random.normal(1, 1, ROWS) * 10 ** random.integers(1, 5)).round(2)
    cells = [spell(number) if row != 7 else "" for row, number in enumerate(numbers)]
    numbers[7] = np.nan
    np.testing.assert_allclose(first_input(cells), numbers, rtol=1e-6)
    targets = read(np.arange(ROWS) / 2, cells).splits["train"].targets[:, 0]
    np.testing.assert_allclose(targets, np.delete(numbers, 7), rtol=1e-6)


@quick
@given(seed=seeds, form=st.sampled_from(DAYS))
def test_days_are_read_alike(seed, form):
    days = pd.Timestamp("2021-03-01") + pd.to_timedelta(np.random.default_rng(seed).integers(900, size=ROWS), "D")
    np.testing.assert_array_equal(first_input(days.strftime(form)), first_input(days))


@quick
@given(seed=seeds, spell=st.sampled_from(DURATIONS))
def test_durations_are_their_seconds(seed, spell):
    minutes = np.random.default_rng(seed).integers(1, 600, ROWS)
    np.testing.assert_array_equal(first_input(list(map(spell, minutes))), 60 * minutes)


@pytest.mark.parametrize("names", CATEGORIES)
def test_codes_that_resemble_dates_or_amounts_stay_apart(names):
    cells = np.random.default_rng(0).choice(names, ROWS)
    assert sorted(read(cells).schema.columns[0].categories) == sorted(names)
    assert not np.isnan(first_input(cells)).any()


@quick
@given(
    seed=seeds,
    draw=st.sampled_from(LOOKALIKES),
    respond=st.sampled_from(RESPONSES),
    name=st.sampled_from(["c", "reynolds_number", "part no"]),
)
def test_a_lookalike_of_an_id_is_kept_if_it_predicts(seed, draw, respond, name):
    values = draw(np.random.default_rng(seed))
    assert kind_of(values, respond((values - values.min()) / np.ptp(values)), name) == "number"


@quick
@given(seed=seeds, step=st.sampled_from([1, 7]), order=st.sampled_from(["random", "classes", "numbers", "rounded"]))
def test_an_id_is_left_out_even_if_the_file_is_sorted_by_the_target(seed, step, order):
    numbers = np.random.default_rng(seed).normal(size=ROWS)
    targets = {
        "random": numbers,
        "classes": np.repeat(["b", "c", "a"], ROWS // 3),
        "numbers": np.sort(numbers)[::-1],
        "rounded": np.sort(numbers).round(1),
    }[order]
    assert kind_of(1000 + step * np.arange(ROWS), targets) == "ignored"


def test_an_id_from_a_sorted_file_is_left_out_after_a_shuffle():
    order = np.random.default_rng(0).permutation(ROWS)
    assert kind_of(order, np.repeat(["a", "b", "c"], ROWS // 3)[order], "Id") == "ignored"


@pytest.mark.parametrize("runs", [[59, 60, 1], [30, 30, 30, 30]])
def test_an_id_of_a_nearly_sorted_file_is_left_out(runs):
    assert kind_of(np.arange(ROWS), np.repeat(np.resize(["a", "b"], len(runs)), runs), "id") == "ignored"


def test_addresses_are_no_mix_of_units():
    assert kind_of([f"{100 + row} {['Oak Ave', 'Main St'][row % 2]}" for row in range(ROWS)]) == "ignored"


def test_mostly_unique_words_are_kept_if_they_predict():
    shops = [f"shop{row % 4 if row < 48 else row}" for row in range(ROWS)]
    assert kind_of(shops) == "ignored"
    assert kind_of(shops, [10.0 * int(name[4:]) if row < 48 else 15.5 for row, name in enumerate(shops)]) == "category"
    kinds = np.random.default_rng(0).choice(["Shirt", "Kettle"], ROWS)
    titles = [f"{kind} Model{row}" for row, kind in enumerate(kinds)]
    assert (kind_of(titles), kind_of(titles, kinds)) == ("ignored", "text")


@pytest.mark.parametrize("dtype", [object, "string", "category", "string[pyarrow]"])
def test_sentences_are_text_whatever_their_dtype(dtype):
    sentences = [f"the parcel came late on day {row % 50}" for row in range(ROWS)]
    assert kind_of(pd.Series(sentences, dtype=dtype)) == "text"


def test_categories_match_across_spellings_of_a_number():
    def codes(training, later):
        schema = read(training * 5, choices=ColumnChoices({"c": "category"})).schema
        found = schema.preprocess(pd.DataFrame({"c": later, "x": 0.0}))[:, 0]
        return [schema.columns[0].categories[int(code)] for code in found]

    assert codes(["1.50", "2.00", "0.10"], [1.5, 2, float(np.float32(0.1))]) == ["1.50", "2.00", "0.10"]
    assert codes([1.5, -2.0], ["1,50", "-2.0", "+1.5"]) == ["1.5", "-2", "1.5"]
    assert codes(["1", "1", "1.0", "2"], ["1.0", "2.00"]) == ["1", "2"]
    assert codes(["1.1", "1.10"], ["1.10", "1.1"]) == ["1.10", "1.1"]


def test_a_cell_that_does_not_fit_is_never_silently_a_gap(notices):
    weights = [f"{row}.5 kg" for row in range(300)]
    with refused("'12 lb'"):
        read(["12 lb", *weights])
    with refused("mixes the units"):
        read([*weights, *(f"{row}.5 lb" for row in range(300))], np.tile(np.arange(300.0), 2) ** 2)
    with refused("plain numbers in one unit|is a number"):
        read(np.arange(200) / 2, [f"{row}k" if row % 4 else str(900 - row) for row in range(200)])
    with refused("'3 lb', but the training values were in 'kg'"):
        read(weights).schema.preprocess(pd.DataFrame({"c": ["3 lb"], "x": 0.0}))
    with refused("'3 lb', not a number"):
        read(np.arange(9) / 2).schema.preprocess(pd.DataFrame({"c": ["3 lb"], "x": 0.0}))
    assert read(weights).schema.preprocess(pd.DataFrame({"c": [3.0], "x": 0.0}))[0, 0] == 3
    read([f"{row}%" for row in range(40)]).schema.preprocess(pd.DataFrame({"c": [0.12], "x": 0.0}))
    assert said(notices, "had percent signs")
    assert kind_of([*pd.date_range("2024-01-01", periods=90).strftime("%F"), "2024-02-30"]) == "date"
    assert said(notices, "1 cell in 'c'", "no date")
    read([f"{row} min" for row in range(40)]).schema.preprocess(pd.DataFrame({"c": ["5 min", ""], "x": 0.0}))
    assert said(notices, "1 empty cell in 'c'")


@pytest.mark.parametrize(
    ("far", "most"),
    [([250] * 6 + [1000] * 6, 1000), ([999] * 6 + [9999] * 6, 9999), ([250] * 6 + [10**5], 250), ([250], 10)],
)
def test_a_value_that_many_rows_hold_is_no_outlier(far, most):
    profile = profile_of(np.r_[np.tile(np.arange(1.0, 11), 6), far])
    assert profile.most == most < profile.high_fence


def test_a_common_sentinel_is_a_gap_only_where_its_flag_keeps_it_apart():
    column = np.r_[np.tile(np.arange(1.0, 11), 6), [999] * 6]
    for codes in ([9_999_999] * 6, [-9998, -9999] * 6):
        assert profile_of(np.r_[np.tile(np.arange(1.0, 31), 6), codes, np.nan])[1:3] == (1, 30)
    assert (profile_of(column).most, profile_of(np.r_[column, np.nan]).most) == (10, 999)


def test_a_leak_is_found_beside_a_text(notices):
    labels = np.random.default_rng(0).choice(["kept", "returned"], ROWS)
    notes = [f"the customer called about order {row}" for row in range(ROWS)]
    note_leaks(read_dataset(pd.DataFrame({"note": notes, "refund": labels == "returned", "label": labels})))
    assert said(notices, "given away by 'refund'")


def test_a_stored_study_keeps_the_guesses_of_its_release():
    earlier, swept = {"choices": ColumnChoices(by_shape=True)}, np.arange(ROWS)
    assert kind_of(swept, np.sin(swept / 9), **earlier) == "ignored"
    assert kind_of(["1.5 kg", "2 kg"] * 9, **earlier) == "category"
    assert kind_of(CATEGORIES[0] * 9, **earlier) == "date"

"""Dates, times and durations become the same quantities however they are spelt."""

import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from nystrom.data import Schema, as_table
from nystrom.data.tables.dates import read_dates
from tests.data.checks import read_frame, refused, said

DAYS = pd.Series(pd.Timestamp("2022-11-28") + pd.to_timedelta(np.arange(60) * 11, "D"))
MOMENTS = DAYS + pd.to_timedelta(np.arange(60) * 97 % 1440, "min")


def learnt(cells, **options):
    return Schema.from_dict(read_frame(pd.DataFrame({"t": cells}), **options).schema.to_dict())


def encoded(cells, schema=None):
    return (schema or learnt(cells)).preprocess(pd.DataFrame({"t": cells})).numpy()


def assert_alike(cells, reference):
    assert_allclose(encoded(cells), encoded(reference), atol=1e-4)
    assert_allclose(encoded(cells, learnt(reference)), encoded(reference), atol=1e-4)
    assert_allclose(encoded(reference, learnt(cells)), encoded(reference), atol=1e-4)


def test_a_date_is_a_count_of_days_and_its_cycles():
    time = MOMENTS.dt
    phases = [
        (time.dayofyear - 1) / (365 + time.is_leap_year),
        (time.day - 1) / time.days_in_month,
        (time.dayofweek - 3) / 7,
        (time.hour + time.minute / 60) / 24,
    ]
    circles = [(1 + wave(2 * np.pi * phase)) / 2 for phase in phases for wave in (np.sin, np.cos)]
    assert_allclose(
        encoded(MOMENTS), np.column_stack([(MOMENTS - MOMENTS[30]) / pd.Timedelta("1D"), *circles]), atol=1e-4
    )


def test_only_cycles_that_vary_are_kept():
    assert learnt(DAYS).columns[0].cycles == ["year", "month", "week"]
    assert learnt(pd.date_range("2020-01-01", periods=30, freq="ME")).columns[0].cycles == ["year"]
    seconds = pd.date_range("2024-01-01", periods=30, freq="s")
    assert_allclose(np.diff(encoded(seconds), axis=0) * 86400, 1, rtol=1e-5)


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d.%m.%y", "%m/%d/%y", "%y-%m-%d", "%d-%m-%Y"),
        *("%Y%m%d", "%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%A, %dth of %B %Y", "%d%b%Y", "%G-W%V-%u", "%Y年%m月%d日"),
        "%Y-%m-%d 00:00:00",
    ],
)
def test_spellings_of_days(spelling):
    assert_alike(DAYS.dt.strftime(spelling), DAYS)


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%dT%H:%M:%S.%f", "%d.%m.%Y, %H:%M", "%m/%d/%Y %I:%M %p", "%a %b %d %H:%M:%S %Y", "%Y%m%dT%H%M%S"),
        *("%Y-%m-%dT%H:%M:%SZ", "%a, %d %b %Y %H:%M:%S GMT", "%d/%b/%Y:%H:%M:%S +0000", "%B %d, %Y at %I:%M%p"),
    ],
)
def test_spellings_of_moments(spelling):
    assert_alike(MOMENTS.dt.strftime(spelling), MOMENTS)


def test_stored_types_and_other_languages():
    for cells in (DAYS.dt.date, DAYS.dt.as_unit("s"), DAYS.dt.to_period("D"), DAYS.dt.strftime("%Y%m%d").astype(int)):
        assert_alike(cells, DAYS)
    assert_alike(["3. März 2024", "1er août 2023", "5 de enero de 2020"], ["2024-03-03", "2023-08-01", "2020-01-05"])
    assert_alike(["Jan-24", "2024-Q2", "07/2024", "2024-10"], ["2024-01-01", "2024-04-01", "2024-07-01", "2024-10-01"])


@pytest.mark.parametrize(("origin", "unit"), [("1970", "1s"), ("1970", "1ms"), ("1970", "1ns"), ("1899-12-30", "1D")])
def test_numbers_are_dates_on_request_or_for_a_model_of_dates(origin, unit):
    numbers = (MOMENTS - pd.Timestamp(origin)) / pd.Timedelta(unit)
    assert learnt(numbers).columns[0].kind == "number"
    for schema in (learnt(MOMENTS), learnt(numbers, kinds={"t": "date"})):
        assert_allclose(encoded(numbers, schema), encoded(MOMENTS), atol=1e-4)


def test_a_moment_is_the_same_in_every_zone():
    paris = MOMENTS.dt.tz_localize("Europe/Paris")
    tokyo = paris.dt.tz_convert("Asia/Tokyo")
    for cells in (paris, paris.dt.as_unit("ns"), tokyo, tokyo.astype(str), paris.dt.tz_convert("UTC"), MOMENTS):
        assert_allclose(encoded(cells, learnt(paris)), encoded(MOMENTS), atol=1e-4)
    assert_allclose(encoded(tokyo, learnt(paris.astype(str))), encoded(paris.astype(str)), atol=1e-4)
    assert read_dates(as_table(pd.DataFrame({"t": ["1970-01-01 02:00 CET"]})), 0).tolist() == [3600]


def test_the_order_of_day_and_month_is_remembered_or_questioned(notices):
    for spelling, meant in (("%d/%m/%Y", "2024-02-01"), ("%m/%d/%Y", "2024-01-02")):
        schema = learnt(DAYS.dt.strftime(spelling))
        assert_allclose(encoded(["01/02/2024"], schema), encoded([meant], schema))
    with refused("'01/02/2024'.*day or the month"):
        encoded(["01/02/2024"], learnt(DAYS))
    with refused("day or the month"):
        encoded(["13/02/2024", "02/13/2024"], schema)
    with refused("day or the month"):
        learnt(["01/02/2024", "01/03/2024"], kinds={"t": "date"})
    assert learnt(["01/02/2024", "01/03/2024"]).columns[0].kind == "category"
    assert said(notices, "'01/02/2024'", "read as text")


def test_what_is_no_date_is_a_gap_with_a_notice_or_an_error(notices):
    cells = ["", "unknown", "2024-02-30", *DAYS.astype(str)]
    assert np.isnan(encoded(cells)).all(1).tolist() == [True] * 3 + [False] * 60
    assert said(notices, "2 cells in 't'", "no date")
    with refused("'week 7', not a date"):
        encoded(["week 7"], learnt(DAYS))


@pytest.mark.parametrize(
    "cells",
    [
        ["1:30", "26:00", "0:45"],
        ["01:30:00", "1 day, 2:00:00", "0 days 00:45:00"],
        ["1h 30m", "1d 2h", "45 min"],
        ["1,5 hours", "1 day and 2 hours", "2700 s"],
        ["PT1H30M", "P1DT2H", "PT45M"],
        pd.to_timedelta([90, 1560, 45], "min").as_unit("ms"),
        pd.to_timedelta([90, 1560, 45], "min").as_unit("ns"),
    ],
)
def test_durations_are_seconds(cells):
    assert encoded(cells).tolist() == [[5400], [93600], [2700]]


def test_race_times_start_with_minutes():
    assert encoded(["24:10"], learnt(["59:30", "1:02:10"])).tolist() == [[1450]]


def test_times_of_day_have_a_cycle():
    assert_allclose(encoded(["00:00", "06:00", "18:00"]), [[0, 0.5, 1], [21600, 1, 0.5], [64800, 0, 0.5]], atol=1e-6)
    assert_alike(["12:00 AM", "6 am", "6:00 p.m."], [datetime.time(hour) for hour in (0, 6, 18)])


@pytest.mark.parametrize(("cells", "numbers"), [(["1980s", "1990s"], [1980, 1990]), (["5m", "10m"], [5, 10])])
def test_an_ambiguous_unit_is_no_duration(cells, numbers):
    assert encoded(cells, learnt(cells * 3))[:, 0].tolist() == numbers


@pytest.mark.parametrize("cells", [["10-19", "20-29"], ["May", "June"], ["2 years", "10+ years"]])
def test_look_alikes_stay_categories(cells):
    assert learnt(cells * 3).columns[0].kind == "category"


def test_two_digits_are_a_year_up_to_2039():
    assert_alike(["31.12.39", "29.02.40", "5 Jan 68"], ["2039-12-31", "1940-02-29", "1968-01-05"])


def test_digits_of_other_scripts():
    assert_alike(["２０２４年１月５日", "٢٠٢٣-٠٨-٢١"], ["2024-01-05", "2023-08-21"])


@pytest.mark.parametrize("cell", ["2024-13-01", "2023-W53", "2024-25", "Jan 24", "4711-03"])
def test_no_day_is_made_up(cell):
    with refused("not a date"):
        encoded([cell], learnt(DAYS))

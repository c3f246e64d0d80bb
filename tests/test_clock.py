import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from fieldfit.data.clock import Clock
from fieldfit.errors import DataError

CALENDARS = ["standard", "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day"]


def clock(stamps, like=None, **attrs):
    return Clock.of(xr.DataArray(np.asarray(stamps), dims="time", attrs=attrs), like)


def dates(freq, calendar=None, start="1999-01-01", periods=40):
    cf = {"calendar": calendar, "use_cftime": True} if calendar else {}
    return xr.date_range(start, periods=periods, freq=freq, **cf)


@pytest.mark.parametrize("calendar", [None, *CALENDARS])
@pytest.mark.parametrize(
    ("freq", "step"),
    [
        ("MS", "1 month"),
        ("ME", "1 month"),
        ("QS", "3 months"),
        ("YS", "1 year"),
        ("D", "1 day"),
        ("7D", "7 days"),
        ("28D", "28 days"),
        ("6h", "6 hours"),
        ("90min", "90 minutes"),
        ("250ms", "250 milliseconds"),
    ],
)
def test_dates_continue_as_the_calendar_does(calendar, freq, step):
    index = dates(freq, calendar)
    kept = [0, 1, 2, 5, 6, 7, 8, 9, 20]
    found = clock(index[kept])
    found = Clock(**json.loads(json.dumps(dataclasses.asdict(found))))
    assert str(found) == step
    assert found.ticks(index.values[kept]).tolist() == kept
    assert (found.times(np.arange(40).reshape(4, 10)) == index.values.reshape(4, 10)).all()
    assert found.months(np.arange(40)).tolist() == list(index.month)


def test_mid_month_stamps_stay_in_the_middle():
    edges = dates("MS").values
    middles = edges[:-1] + np.diff(edges) / 2
    found = clock(middles[:14])
    assert (found.times(np.arange(39)) == middles).all()
    assert found.ticks(["1999-03", "2000-01-31"]).tolist() == [2, 12]
    assert found.year_phase([0, 1, 14]).tolist() == [0, 1 / 12, 2 / 12]
    assert found.steps_per_year == 12


@pytest.mark.parametrize(("calendar", "days"), [(None, 365), ("360_day", 360), ("all_leap", 366)])
def test_year_phase_of_days(calendar, days):
    assert clock(dates("D", calendar)).year_phase([0, 100, days]).tolist() == [0, 100 / days, 0]


def test_model_years_from_one():
    index = dates("MS", "noleap", "0001-01-01")
    assert clock(index).times(39) == index[39]
    assert clock(index).ticks("0002-01") == 12


def test_long_runs_do_not_overflow():
    found = clock(dates("MS").values.astype("datetime64[ns]"))
    assert found.times([12]).dtype == "datetime64[ns]"
    assert found.times([120_000])[0] == np.datetime64("11999-01-01")


def test_a_day_names_its_noon():
    assert clock(dates("D", start="1999-01-01 12:00")).ticks("1999-01-03") == 2


def test_numbers_and_durations():
    assert clock(7 + 0.1 * np.arange(1000)).step == 0.1
    assert clock(np.arange(1000, dtype="float32") * np.float32(0.01)).step == 0.01
    assert clock([1948, 1950, 1954]).times([4]).dtype == np.int64
    lapse = clock(pd.to_timedelta([0, 30, 90], "s"))
    assert (str(lapse), lapse.dated, lapse.steps_per_year) == ("30 seconds", False, None)
    assert lapse.times(4) == np.timedelta64(2, "m")
    with pytest.raises(DataError, match=r"0\.25 is not a whole number of steps"):
        clock([0.0, 0.1]).ticks([0.25])


def test_another_clock_lends_its_step():
    model = clock(dates("ME", "noleap"))
    found = clock(np.array(["2020-02-15"], "datetime64[s]"), model)
    assert found.times([0, 1]).astype(str).tolist() == [
        "2020-02-15T00:00:00",
        "2020-03-15T00:00:00",
    ]
    february = clock(
        np.array(["2021-02-28"], "datetime64[s]"), clock(dates("MS") + pd.Timedelta(days=27))
    )
    assert february.times(1) == np.datetime64("2021-03-28")
    assert clock([5.0], clock([0, 0.5], units="s"), units="seconds").times(1) == 5.5


@pytest.mark.parametrize(
    ("stamps", "model", "message"),
    [
        (dates("D"), dates("MS"), "1 day where 1 month"),
        (dates("MS"), dates("D"), "1 month where 1 day"),
        ([0, 0.2, 0.4], [0, 0.1], "0.2 where 0.1"),
        ([0, 1], dates("D"), "numbers"),
    ],
)
def test_another_step_is_refused(stamps, model, message):
    with pytest.raises(DataError, match=message):
        clock(stamps, clock(model))


def test_another_unit_is_refused():
    with pytest.raises(DataError, match="min where s"):
        clock([0, 1], clock([0, 1], units="s"), units="min")

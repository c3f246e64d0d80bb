"""The report, its figures and the explanation."""

import base64
import re
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
import scipy
import xarray as xr
from matplotlib.figure import Figure

import fieldfit as ff
from fieldfit.reporting.text import explanation
from fieldfit.reporting.trial import Trial
from fieldfit.validation.skill import longest_spell


class Parsed(HTMLParser):
    """A page's tags, its words, and the words of each picture by title."""

    def __init__(self, page):
        super().__init__()
        self.tags, self.text, self.pictures = set(), "", {}
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag == "img":
            kind, encoded = dict(attrs)["src"].split(",")
            assert kind == "data:image/svg+xml;base64"
            drawing = ElementTree.fromstring(base64.b64decode(encoded))
            self.pictures[dict(attrs)["alt"]] = [e.text for e in drawing.iterfind(".//{*}text")]

    def handle_data(self, data):
        self.text += data


def red_noise(count, memory=0.9, seed=0):
    return scipy.signal.lfilter([1], [1, -memory], np.random.default_rng(seed).normal(size=count))


def series(**values):
    return xr.Dataset({name: ("time", value) for name, value in values.items()})


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def sea():
    return ff.systems.ocean(years=24, rng=0).isel(lat=slice(None, None, -2), lon=slice(0, None, 3))


@pytest.fixture(scope="module")
def sea_skill(sea):
    return ff.validate(sea, ff.Linear(modes=4, lag=1), horizon=6, members=5)


def test_a_validated_map_gives_one_offline_page(sea, sea_skill, tmp_path):
    style = dict(matplotlib.rcParams)
    page = ff.report(sea_skill.models[-1], tmp_path / "r.html", data=sea, skill=sea_skill)
    parsed = Parsed(page)
    assert (tmp_path / "r.html").read_text(encoding="utf-8") == page
    assert not {"script", "link", "a"} & parsed.tags and "://" not in page
    assert f"{sea_skill.starts} forecasts" in parsed.text and "optimistic" not in parsed.text
    assert "Stable." in parsed.text
    assert {"RMSE (degC)", "lead (months)"} <= set(parsed.pictures["Skill by lead"])
    assert "sst anomaly (degC)" in parsed.pictures["A held-out forecast of sst"]
    assert {"Where the errors in sst lie", "Patterns and their periods"} <= set(parsed.pictures)
    assert "Jan" in parsed.pictures["Skill by start month"]
    assert dict(matplotlib.rcParams) == style
    assert page._repr_html_().startswith("<iframe") and len(repr(page)) < 80


def test_drawn_forecasts_are_the_models_own_and_follow_its_training(sea, sea_skill):
    model = sea_skill.models[-1]
    forecasts = Trial.after(model, sea).forecasts(6)
    rows, everywhere = forecasts.rows[0], slice(0, None)
    assert rows[0] == 16 * 12
    expected = model.forecast(sea.isel(time=slice(16 * 12)), 6, anomalies=True).sst.values
    drawn = forecasts.predicted(forecasts.states(0)[0, :, 0], rows, everywhere)
    np.testing.assert_allclose(drawn, expected.reshape(6, -1), atol=1e-5)
    climate = sea.sst[: 16 * 12].groupby("time.month").mean()
    came = (sea.sst.values[rows] - climate.values[:6]).reshape(6, -1)
    np.testing.assert_allclose(forecasts.observed(rows, everywhere), came, atol=1e-4)


def test_data_that_were_not_validated_are_refused(sea, sea_skill):
    with pytest.raises(ff.DataError, match="record that was validated"):
        ff.report(sea_skill.models[-1], data=sea.isel(time=slice(24, None)), skill=sea_skill)


def test_a_trial_is_fitted_without_the_samples_that_it_forecasts():
    values = np.r_[red_noise(600, 0.9), red_noise(300, -0.9)]
    trial = Trial.refitted(ff.fit(series(x=values), ff.Linear(False, 1)), None)
    early = values[:600] - values.mean()
    slope = early[1:] @ early[:-1] / (early[:-1] @ early[:-1])
    assert trial.model.dynamics.image.coefficients[0, 1] == pytest.approx(slope)
    assert trial.forecasts(5).rows.min() == 600
    own, _, climatology = trial.errors()
    assert own[0] > climatology[0]


@pytest.mark.parametrize(
    ("memory", "method", "claim", "basis"),
    [
        (0.9, ff.Linear(), "beats climatology up to", "The same held-out runs chose the model"),
        (0.0, ff.Linear(False, 1), "doesn't clearly beat climatology", "without the last third"),
        (0.0, ff.Mean(), "doesn't clearly beat climatology", "without the last third"),
    ],
)
def test_a_model_alone_says_how_it_was_scored(memory, method, claim, basis):
    text = Parsed(ff.report(ff.fit(series(x=red_noise(3000, memory)), method))).text
    assert claim in text or claim.replace("beats", "beats persistence and") in text
    assert basis in text and "optimistic" in text


def test_a_verdict_owns_up_to_leads_that_persistence_wins():
    # One mode leaves out much that persistence keeps for a few steps.
    values = np.stack([red_noise(3000, 0.97, 0) * 0.4, *(red_noise(3000, 0.8, k) for k in (1, 2))])
    data = xr.DataArray(values.T, dims=("time", "x"), name="u")
    text = Parsed(ff.report(ff.fit(data, ff.Linear(modes=1), horizon=20))).text
    assert re.search(r"beats persistence from \d+ to 20 steps ahead", text)


def test_a_record_too_short_for_a_trial_says_so():
    parsed = Parsed(ff.report(ff.fit(series(x=red_noise(12)), ff.Linear(False, 1))))
    assert "Its skill was not measured." in parsed.text
    assert "Skill by lead" not in parsed.pictures


def test_names_stay_text():
    names = ["<b>cost</b> & co", r"$\frac$ per $", "_low", "温度"]
    data = series(**{name: red_noise(300, seed=k) for k, name in enumerate(names)})
    parsed = Parsed(ff.report(ff.fit(data, ff.Linear(False, 1)), data=data))
    assert "b" not in parsed.tags and all(name in parsed.text for name in names)
    assert set(names) <= set(parsed.pictures["The leading terms"])


def test_a_legend_keeps_every_name(ax):
    ff.plots.curves(xr.DataArray(np.eye(2), {"line": ["_a", "b"]}, ("line", "x")), ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_a", "b"]


def test_a_report_does_not_replace_its_data(tmp_path):
    path = tmp_path / "data.csv"
    pd.DataFrame({"time": range(200), "x": red_noise(200)}).to_csv(path, index=False)
    with pytest.raises(ff.DataError, match="one of the inputs"):
        ff.report(ff.fit(path, ff.Linear(False, 1)), path, data=path)


def test_a_map_has_north_up_no_seam_and_a_centred_scale(ax):
    coords = {"lat": [10.0, 0.0], "lon": [340.0, 350.0, 0.0, 10.0]}
    values = xr.DataArray([[1, 2, 3, np.nan], [5, 6, 7, 8.0]], coords, ("lat", "lon"), "t")
    ff.plots.field(values.T, ax)
    mesh = ax.collections[0]
    np.testing.assert_array_equal(mesh.get_array().filled(np.nan), values.values[::-1])
    assert ax.get_xlim() == (-25, 15) and ax.get_ylim() == (-5, 15)
    assert mesh.norm.vmin == -mesh.norm.vmax


def test_stations_are_drawn_where_they_stand(ax):
    coords = {"lon": ("station", [179.0, -179.0, 170.0]), "lat": ("station", [0.0, 1.0, 2.0])}
    ff.plots.field(xr.DataArray([1.0, 2.0, 3.0], coords, "station"), ax)
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), [[179, 0], [181, 1], [170, 2]])


@pytest.mark.parametrize("west", [10.0, 170.0])
def test_a_curvilinear_grid_is_drawn_in_its_own_place(ax, west):
    row, column = np.mgrid[:5, :9]
    lon = (west + 3 * column + row + 180) % 360 - 180
    coords = {"lon": (("j", "i"), lon), "lat": (("j", "i"), 2.0 * row + column)}
    ff.plots.field(xr.DataArray(row * 1.0, coords, ("j", "i")), ax)
    assert west - 3 <= ax.dataLim.x0 <= west and west + 28 <= ax.dataLim.x1 <= west + 31


def test_of_a_volume_the_strongest_level_is_drawn(ax):
    values = np.ones((3, 4, 5)) * np.array([1, 9, 2])[:, None, None]
    ff.plots.field(xr.DataArray(values, {"depth": [0, 50, 99]}, ("depth", "y", "x")), ax)
    assert (ax.collections[0].get_array() == 9).all() and ax.get_title("right") == "At depth 50"


def test_a_forecast_shades_the_middle_nine_tenths_of_its_members(ax):
    members = np.tile(np.arange(101.0), (3, 1))
    ff.plots.forecast(xr.DataArray(members, {"time": [1, 2, 3]}, ("time", "member")), ax)
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == {5, 95}


def test_the_explanation_gives_a_known_period_and_e_folding_time():
    time = np.arange(400) * 0.5
    spiral = np.exp((2j * np.pi / 8 - 1 / 50) * time)
    data = series(x=spiral.real, y=spiral.imag).assign_coords(time=time)
    text = explanation(ff.fit(data, ff.Linear(False, 1, constant=True)))
    assert re.search(r"period +e-folding time\n +1 +8 +50$", text)


def test_the_explanation_gives_lorenzs_fixed_points():
    text = explanation(ff.fit(ff.systems.lorenz63(), ff.Polynomial()))
    assert re.search(r"unstable .* -8.485 +-8.485 +27\n", text)
    assert re.search(r"unstable +11.83 .* 0 +0 +0$", text, re.MULTILINE)


def test_a_huge_model_is_explained_briefly():
    text = explanation(ff.fit(ff.systems.lorenz96(40, 400), ff.Linear(False, 1)))
    assert "Shortened" in text and len(text) < 5000


def test_explaining_needs_no_matplotlib():
    code = "import sys, fieldfit.reporting.text; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_verdict_gives_thelongest_spell():
    ahead = np.array([True, False, True, True, True, False])
    assert longest_spell(ahead, np.arange(1, 7)) == (3, 5)
    assert longest_spell(ahead & False, np.arange(1, 7)) is None


def test_skill_is_drawn_by_start_month(sea_skill, ax):
    ff.plots.skill_by_month(sea_skill, ax, "rmse")
    may = sea_skill.by_month["rmse"].sel(forecaster="model", series="sst", month=5)
    np.testing.assert_array_equal(ax.collections[0].get_array()[4], may)
    assert ax.get_yticklabels()[4].get_text() == "May"


def test_a_name_that_a_diagnostic_needs_costs_only_that_part():
    model = ff.fit(series(period=red_noise(300), x=red_noise(300, seed=1)), ff.Linear(False, 1))
    parsed = Parsed(ff.report(model))
    for text in (parsed.text, explanation(model)):
        assert "Patterns: The result needs the name 'period'" in text and "Stable." in text
    assert "The leading terms" in parsed.pictures


def test_responses_are_per_unit_of_the_input():
    volts = ff.systems.steps(400, 0, 1, rng=0)
    data = series(heat=scipy.signal.lfilter([0, 1], [1, -0.7], volts), volts=volts)
    data = data.assign_coords(time=("time", np.arange(400) / 2, {"units": "s"}))
    data["heat"].attrs["units"], data["volts"].attrs["units"] = "K", "V"
    model = ff.fit(data, ff.Volterra(order=1, size=2, poles=0.7), inputs="volts")
    pictures = Parsed(ff.report(model)).pictures
    assert "heat (K/V)" in pictures["Step responses"]
    assert "h1 (K/V/s)" in pictures["Volterra kernels"]

import numpy as np
import pytest
import xarray as xr
from scipy.stats import norm

import fieldfit as ff
from fieldfit.validation.ensembles import Ensembles

REGION = ff.Region(lat=(-10, 10), lon=(180, 260))


@pytest.fixture(scope="module")
def red_skill(linear_process):
    """Unit variance, and a correlation of exp(-0.2 lead)."""
    data = linear_process(np.array([[-0.2]]), np.array([[0.4]]), 12_000, 1.0)
    return ff.validate(data, ff.Linear(False, 1), horizon=6)


def test_scores_match_the_theory_of_red_noise(red_skill):
    scores, memory = red_skill.scores.isel(series=0), np.exp(-0.2 * np.arange(1, 7))
    own, error = scores.sel(forecaster="model"), np.sqrt(1 - memory**2)
    np.testing.assert_allclose(own["correlation"], memory, atol=0.1)
    np.testing.assert_allclose(own["rmse"], error, rtol=0.1)
    np.testing.assert_allclose(own["crps"], error / np.sqrt(np.pi), rtol=0.1)
    np.testing.assert_allclose(own["coverage"], norm.cdf(1.645) - norm.cdf(-1.645), atol=0.05)
    rmse = scores["rmse"]
    np.testing.assert_allclose(
        rmse.sel(forecaster="persistence"), np.sqrt(2 - 2 * memory), rtol=0.1
    )
    np.testing.assert_allclose(rmse.sel(forecaster="climatology"), 1, rtol=0.1)


def test_intervals_have_the_width_of_the_sampling_error(red_skill):
    low, high = red_skill.intervals["rmse"].isel(series=0, forecaster=0, lead=0).values
    expected = 2 * 1.645 * np.sqrt(1 - np.exp(-0.4)) / np.sqrt(2 * red_skill.starts)
    assert high - low == pytest.approx(expected, rel=0.35)
    assert red_skill.beats("climatology")[0] == 1
    assert red_skill.beats("linear") is None


def test_white_noise_shows_no_skill():
    noise = np.random.default_rng(0).normal(size=(600, 3))
    assert ff.validate(noise, ff.Linear(False, 1), horizon=1).beats("climatology") is None


def test_scores_equal_those_of_the_models_own_forecasts(ocean):
    skill = ff.validate(ocean, ff.Linear(4, 1), target=REGION, horizon=3, split="1980-01")
    forecast = skill.models[0].forecast(ocean, 3, starts=ocean["time"][239:-3])["sst"]
    error = forecast - ocean["sst"].sel(time=forecast["valid_time"])
    weights = np.cos(np.deg2rad(ocean["lat"])) * REGION.mask(ocean)
    squares = error.weighted(weights).mean(["lat", "lon"]) ** 2
    own = {"forecaster": "model", "series": str(REGION)}
    assert skill.target == str(REGION)
    np.testing.assert_allclose(skill.scores["rmse"].sel(own), np.sqrt(squares.mean("init")), 1e-5)
    monthly = np.sqrt(squares.groupby("init.month").mean()).transpose("lead", "month")
    np.testing.assert_allclose(skill.by_month["rmse"].sel(own), monthly, 1e-5)
    np.testing.assert_allclose(skill.maps["rmse"]["sst"][0], np.sqrt((error**2).mean("init")), 1e-5)


def test_changing_the_held_out_data_changes_no_fitted_number(ocean, tmp_path):
    small = ocean.isel(lat=slice(6, 12), time=slice(180))
    changed = small.where(small["time"] < small["time"][120], 2 * small + 5)
    files = []
    for number, data in enumerate((small, changed)):
        skill = ff.validate(data, target=REGION, horizon=3, members=5)
        skill.models[0].save(tmp_path / f"{number}.nc")
        files.append((xr.load_dataset(tmp_path / f"{number}.nc"), skill.scores["rmse"]))
    xr.testing.assert_identical(files[0][0], files[1][0])
    assert (files[1][1].sel(forecaster="model") > 3 * files[0][1].sel(forecaster="model")).all()


def test_each_fold_trains_on_all_that_is_earlier(ocean):
    skill = ff.validate(ocean, ff.Linear(2, 1), split=0.5, folds=3, horizon=2, members=0)
    assert [model.training.count for model in skill.models] == [180, 240, 300]


def test_whole_runs_are_held_out_and_driven_by_their_inputs(linear_process):
    def run(seed):
        u = np.random.default_rng(seed).uniform(size=100)
        return linear_process(np.array([[-1.0]]), np.zeros((1, 1)), 100, 0.5, np.ones(1), u)

    skill = ff.validate([run(seed) for seed in range(4)], ff.Linear(False, 1), inputs="u")
    assert skill.models[0].training.count == 300
    assert skill.scores["rmse"].sel(forecaster="model").max() < 1e-10


def test_a_horizon_longer_than_the_held_out_part_is_refused(ocean):
    with pytest.raises(ff.DataError, match="shorter horizon"):
        ff.validate(ocean, ff.Linear(2, 1), horizon=200)


def test_forecasts_run_across_gaps():
    # Every third value is missing, so no stretch is as long as the horizon.
    decay = 0.99 ** np.arange(300.0)
    data = xr.Dataset({"x": ("time", np.where(np.arange(300) % 3 < 2, decay, np.nan))})
    skill = ff.validate(data, ff.Linear(False, 1, constant=True), horizon=5, members=0)
    rmse = skill.scores["rmse"].isel(series=0)
    assert skill.starts > 50
    assert rmse.sel(forecaster="model").max() < 1e-6 < rmse.sel(forecaster="persistence").min()


def test_a_history_that_volterra_refuses_is_scored():
    u = np.random.default_rng(0).normal(size=600)
    y = np.convolve(u, 0.5 ** np.arange(30))[:600] + 1000 * (np.arange(600) >= 400)
    data = xr.Dataset({"u": ("time", u), "y": ("time", y)})
    skill = ff.validate(data, ff.Volterra(1, size=2, poles=0.5), inputs="u", horizon=5)
    assert np.isfinite(skill.scores["rmse"].sel(forecaster="model")).all()
    with pytest.raises(ff.DataError, match="reproduce the history"):
        skill.models[0].forecast(data, 5, starts=500)


@pytest.mark.parametrize("members", [1, 2, 3, 7, 16, 39, 100])
def test_ensemble_scores_match_their_definitions(members):
    rng = np.random.default_rng(members)
    departures, maps = rng.normal(size=(30, members, 4)), rng.normal(size=(4, 37))
    error = 2 * rng.normal(size=(30, 37))
    crps, covered = Ensembles(departures, rng).score(error, maps, np.zeros(37), 0)
    errors = error[:, None] + departures @ maps
    apart = np.abs(errors[:, None] - errors[:, :, None]).sum(axis=(1, 2))
    fair = np.abs(errors).mean(axis=1) - apart / (2 * members * max(members - 1, 1))
    np.testing.assert_allclose(crps, fair, atol=1e-4)
    low, high = np.quantile(errors, [0.05, 0.95], axis=1, method="weibull")
    np.testing.assert_array_equal(covered, (low <= 0) & (high >= 0))


def test_each_cell_gets_the_variance_that_no_mode_holds():
    rng, size = np.random.default_rng(0), np.linspace(1, 3, 20)
    ensembles = Ensembles(np.zeros((4000, 39, 1)), rng)
    crps, covered = ensembles.score(size * rng.normal(size=(4000, 20)), np.ones((1, 20)), size, 0)
    np.testing.assert_allclose(crps.mean(axis=0), size / np.sqrt(np.pi), rtol=0.05)
    np.testing.assert_allclose(covered.mean(axis=0), 0.9, atol=0.02)


def test_scores_do_not_depend_on_the_threads(monkeypatch):
    data, found = ff.systems.ocean(12, rng=0), []
    for threads in "13":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        found.append(ff.validate(data, ff.Linear(3, 1), horizon=2, target=REGION).to_dataset())
    xr.testing.assert_equal(*found)

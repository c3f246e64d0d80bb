"""Records whose states aren't held. Limits are lowered so that small records take that route."""

import contextlib
import pickle
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

import fieldfit as ff
from fieldfit import excerpts
from fieldfit.data import chunked
from fieldfit.data.timeline import Timeline
from fieldfit.methods.mean import Mean
from fieldfit.methods.samples import Excerpt, Samples
from fieldfit.space import eofs, strips

PLAIN = {"sparse": False, "refine": False}
CLOSED_FORM = ff.Polynomial(ridge=0, derivative="finite-difference", **PLAIN)


@contextlib.contextmanager
def long_route(piece=100):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(excerpts, "_PIECE_VALUES", 0)
        patch.setattr(excerpts, "_SHORTEST_PIECE", piece)
        patch.setattr(strips, "_FEWEST_VALUES", 0)
        patch.setattr(strips, "_STRIP_ROWS", 7 * piece)
        yield patch


def driven(rows=6000):
    """Two noisy first-order filters of one input, by the day."""
    rng = np.random.default_rng(0)
    u = rng.normal(size=rows)
    x = lfilter([0, 0.5], [1, -0.8], u + 0.3 * rng.normal(size=rows))
    y = lfilter([0, 0.3], [1, -0.5], x + 0.3 * rng.normal(size=rows))
    y += 5 + np.cos(2 * np.pi * np.arange(rows) / 365.25)
    time = xr.date_range("1990", periods=rows, freq="D")
    return xr.Dataset({"x": ("time", x), "y": ("time", y), "u": ("time", u)}, {"time": time})


def field(rows=4000, cells=60, dtype=float):
    rng = np.random.default_rng(0)
    series = lfilter([1], [1, -0.8], rng.normal(size=(rows, 6)), axis=0) / 2.0 ** np.arange(6)
    values = 20 + series @ rng.normal(size=(6, cells)) + 0.01 * rng.normal(size=(rows, cells))
    return xr.Dataset({"f": (("time", "x"), values.astype(dtype))}, {"time": np.arange(rows)})


def spoiled(data):
    """Runs with skipped times, empty rows, and a long empty end."""
    data = data.copy(deep=True)
    data["x"][[100, 101, 777, 2500]] = np.nan
    data["y"][5500:] = np.nan
    return [
        data.isel(time=slice(3000)).drop_isel(time=[50, 1999]),
        data.isel(time=slice(3100, None)),
    ]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.sets(st.tuples(st.integers(0, 2), st.integers(0, 9)), min_size=1), st.data())
def test_a_timeline_answers_as_the_list_of_its_times_does(times, data):
    times = sorted(times)
    line = Timeline.of(*np.array(times).T)
    start, stop = (data.draw(st.integers(0, len(times))) for _ in range(2))
    part = line[start:stop]
    assert list(zip(part.run, part.tick, strict=True)) == times[start:stop]
    assert len(part) == len(times[start:stop])
    joined = Timeline.joined([line[:start], line[start:]])
    np.testing.assert_array_equal(joined.edges, line.edges)
    for time in np.ndindex(4, 13):
        assert line.find(*time) == sum(other < time for other in times)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    "method",
    [
        ff.Linear(False, 3),
        CLOSED_FORM,
        ff.Polynomial(ridge=1e-30, derivative="finite-difference", **PLAIN),
        ff.Autoregressive(False, 3, 1, 2, ridge=0, **PLAIN),
    ],
)
def test_pieces_give_the_fit_to_all_samples_at_once(method, lazy):
    runs = spoiled(driven())
    expected = ff.fit(runs, method, inputs="u")
    if lazy:
        runs = [run.chunk(time=450).assign(u=run["u"].chunk(time=1300)) for run in runs]
    with long_route():
        found = ff.fit(runs, method, inputs="u")
    assert len(found.samples) <= 1600 and type(found.samples) is Samples
    xr.testing.assert_allclose(found.coefficients, expected.coefficients, rtol=1e-7, atol=1e-9)
    assert str(found) == str(expected)
    np.testing.assert_allclose(found.training.input_limits, expected.training.input_limits)
    xr.testing.assert_allclose(found.simulate(steps=300), expected.simulate(steps=300))


@pytest.mark.parametrize(
    ("method", "error"),
    [(CLOSED_FORM, 1e-9), (ff.Polynomial(ridge=0, derivative="weak", **PLAIN), 1e-3)],
)
def test_smooth_records_are_differenced_across_the_pieces_ends(method, error):
    data = ff.systems.lorenz63(12_000)
    with long_route(500):
        found = ff.fit(data.chunk(time=1700), method)
    xr.testing.assert_allclose(found.coefficients, ff.fit(data, method).coefficients, atol=error)


def test_the_mean_has_the_covariance_of_the_whole_record():
    data = driven()[["x", "y"]]
    with long_route():
        found = ff.fit(data, Mean(), season=False).dynamics.noise.covariance[0]
    np.testing.assert_allclose(found, np.corrcoef(data["x"], data["y"]))


def test_collinear_terms_are_factorised_by_pieces():
    data = driven()[["x", "y"]]
    data["z"] = data["x"] + 1e-6 * np.random.default_rng(1).normal(size=6000)
    with long_route():
        found = ff.fit(data.chunk(time=999), ff.Linear(False, 1), season=False)
    values = data.to_dataarray().values.T
    values = (values - values.mean(axis=0)) / values.std(axis=0)
    expected = np.linalg.lstsq(values[:-1], values[1:])[0].T
    np.testing.assert_allclose(found.dynamics.image.coefficients[:, 1:], expected, rtol=1e-5)


@pytest.mark.parametrize("initial", ["rest", "unknown"])
def test_a_volterra_series_learns_from_every_piece(initial):
    rng = np.random.default_rng(0)
    u = 1 + rng.normal(size=40_000)
    filtered = lfilter([0, 0.1], [1, -0.9], u)
    truth = filtered + 0.3 * filtered**2
    data = xr.Dataset({"u": ("time", u), "y": ("time", truth + 0.01 * rng.normal(size=len(u)))})
    method = ff.Volterra(2, "laguerre", 2, 0.9, ridge=0, initial=initial, offset=False)
    with long_route(500):
        model = ff.fit(data.chunk(time=3333), method, inputs="u")
    at_once = ff.fit(data, method, inputs="u").dynamics.information
    np.testing.assert_allclose(np.diag(model.dynamics.information), np.diag(at_once), rtol=0.25)
    run = model.simulate(data.isel(time=slice(1000)), inputs=u[1000:3000])
    assert np.abs(run["y"].values - truth[1000:3000])[100:].max() < 3e-3


@pytest.mark.parametrize("chunks", [None, {"time": 900}, {"time": 33, "x": 25}, {"x": 7}])
@pytest.mark.parametrize("exact", [True, False])
def test_the_eofs_of_a_long_field_are_those_of_an_svd(exact, chunks):
    data = field()
    _, sizes, patterns = np.linalg.svd((data - data.mean("time"))["f"].values, full_matrices=False)
    with long_route() as patch:
        patch.setattr(eofs, "_NARROW", 256 * exact)
        patch.setattr(chunked, "_SLAB_BYTES", 3000 * 60 * 8)
        model = ff.fit(data.chunk(chunks) if chunks else data, ff.Linear(6, 1))
    basis = model.encoding.basis
    np.testing.assert_allclose(np.abs(basis.patterns[:6] @ patterns[:6].T), np.eye(6), atol=1e-5)
    np.testing.assert_allclose(basis.variances[:6], (sizes[:6] / sizes[0]) ** 2, rtol=1e-6)
    expected = ff.fit(data, ff.Linear(6, 1)).forecast(data, 3)
    xr.testing.assert_allclose(model.forecast(data, 3), expected, atol=1e-4)


def test_chunks_that_span_all_time_are_read_once_and_their_copy_is_removed(tmp_path):
    data, reads = field(), []
    tall = data["f"].chunk(x=(25, 5, 30))
    counted = tall.data.map_blocks(lambda chunk: reads.append(chunk.size) or chunk, meta=tall.data)
    lazy = tall.copy(data=counted)
    with long_route() as patch:
        patch.setattr(chunked, "_SLAB_BYTES", 1500 * 60 * 8)
        with dask.config.set({"temporary-directory": str(tmp_path)}):
            found = ff.fit(lazy, ff.Linear(3, 1))
        assert sum(reads) == tall.size
        absent = dask.config.set({"temporary-directory": str(tmp_path / "absent")})
        with absent, pytest.raises(ff.DataError, match="can't be copied"):
            ff.fit(lazy, ff.Linear(3, 1))
    assert not list(tmp_path.iterdir())
    expected = ff.fit(data, ff.Linear(3, 1))
    xr.testing.assert_allclose(found.forecast(data, 3), expected.forecast(data, 3))


def test_weak_modes_of_a_long_field_survive_single_precision():
    rng = np.random.default_rng(0)
    sizes = 10.0 ** -np.arange(0, 4.5, 0.5)
    patterns = np.linalg.qr(rng.normal(size=(60, 9)))[0].T
    values = (rng.normal(size=(4000, 9)) * sizes @ patterns).astype(np.float32)
    with long_route() as patch:
        patch.setattr(eofs, "_NARROW", 0)
        basis = ff.fit(xr.DataArray(values, dims=["time", "x"]), ff.Linear(9, 1)).encoding.basis
    np.testing.assert_allclose(np.sqrt(basis.variances[:9]), sizes, rtol=0.1)


@pytest.mark.parametrize("exact", [True, False])
def test_a_long_field_with_a_season_a_mask_and_holes_has_the_same_model(exact):
    data = field()
    data["f"][:, 3] = np.nan
    data["f"] += np.cos(2 * np.pi * data["time"] / 12)
    data = data.where(np.random.default_rng(1).random((4000, 60)) > 0.03)
    expected = ff.fit(data, ff.Linear(3, 1), season=12)
    with long_route() as patch:
        patch.setattr(eofs, "_NARROW", 256 * exact)
        found = ff.fit(data.chunk(time=900, x=40), ff.Linear(3, 1), season=12)
    np.testing.assert_allclose(
        *(m.encoding.basis.climatology for m in (found, expected)), atol=1e-5
    )
    xr.testing.assert_allclose(found.forecast(data, 3), expected.forecast(data, 3), atol=0.03)


def test_a_search_chooses_on_the_excerpt_and_fits_to_all(tmp_path):
    data = field().assign_coords(x=np.arange(60))
    aim = {"target": ff.Region(x=(10, 20)), "horizon": 3}
    with long_route():
        model, lazy = (ff.fit(record, **aim) for record in (data, data.chunk(time=900)))
    assert lazy.method == model.method
    np.testing.assert_allclose(lazy.choice.error, model.choice.error, rtol=1e-6)
    np.testing.assert_allclose(model.choice.error, ff.fit(data, **aim).choice.error, rtol=0.1)
    lazy.save(tmp_path / "model.nc")
    found = ff.load(tmp_path / "model.nc").forecast(data, 3)
    xr.testing.assert_allclose(found, ff.fit(data, model.method).forecast(data, 3), atol=1e-5)


def test_forecasts_validation_and_reports_take_a_long_record(tmp_path):
    data, method = driven(), ff.Linear(False, 1)
    model, starts = ff.fit(data, method, inputs="u"), data["time"][[5000, 10, 2500]]
    expected = ff.validate(data, method, inputs="u", horizon=3)
    with long_route():
        lazy = data.chunk(time=700)
        found = model.forecast(lazy, 400, starts=starts)
        skill = ff.validate(lazy, method, inputs="u", horizon=3)
        for known in (None, skill):
            ff.report(model, tmp_path / "page.html", data=lazy, skill=known)
            assert "No trial" not in (tmp_path / "page.html").read_text()
    xr.testing.assert_allclose(found, model.forecast(data, 400, starts=starts))
    xr.testing.assert_allclose(skill.scores["rmse"], expected.scores["rmse"], rtol=0.2)


def test_the_excerpt_finds_a_few_experiments_in_a_quiet_record():
    rng, u = np.random.default_rng(0), np.zeros(60_000)
    for start in range(2200, 60_000, 12_900):
        u[start : start + 600] = np.repeat(rng.uniform(-1, 1, 30), 20)
    filtered = lfilter([0, 0.2], [1, -0.8], u)
    y = filtered + 0.5 * filtered**2 + 0.001 * rng.normal(size=len(u))
    data = xr.Dataset({"u": ("time", u), "y": ("time", y)})
    with long_route(500):
        model = ff.fit(data.chunk(time=7000), ff.Volterra(), inputs="u")
    response = model.simulate(inputs=np.full(100, 0.8))["y"][-1]
    assert float(response) == pytest.approx(0.8 + 0.5 * 0.8**2, rel=0.02)


@pytest.mark.parametrize(
    "method", [ff.Autoregressive(False, 1, 0, 1, ridge=0, **PLAIN), CLOSED_FORM]
)
def test_stormy_spells_bias_neither_the_noise_nor_the_scores(method):
    kicks = np.random.default_rng(0).normal(size=(100, 500))
    kicks[5::10] *= 5
    data = xr.Dataset({"x": ("time", lfilter([1], [1, -0.8], kicks.ravel()))})
    with long_route(500):
        model, skill = ff.fit(data, method), ff.validate(data, method, horizon=1)
    noise = np.sqrt(model.dynamics.noise.covariance.item()) * float(data["x"].std())
    assert noise == pytest.approx(kicks.std(), rel=0.15)
    assert skill.scores["rmse"].values.flat[0] == pytest.approx(kicks.std(), rel=0.3)


def test_the_excerpt_finds_the_only_unbroken_stretch():
    data = driven(20_000)[["x", "y"]]
    row = np.arange(20_000)
    data["y"][(row % 10 > 0) & (abs(row - 10_650) > 200)] = np.nan
    with long_route():
        found = ff.fit(data, ff.Linear(False, 1))
    xr.testing.assert_allclose(found.coefficients, ff.fit(data, ff.Linear(False, 1)).coefficients)


def test_an_unseen_season_is_the_same():
    data = driven(20_000)
    data = data.where(data["time"].dt.month < 4)
    with long_route():
        found = ff.fit(data, ff.Linear(False, 1)).encoding.season
    assert found.unseen and found == ff.fit(data, ff.Linear(False, 1)).encoding.season


@pytest.mark.parametrize("empty", [250, 262, 300])
def test_a_forecast_starts_from_the_last_complete_sample(empty):
    data = driven()[["x", "y"]]
    model = ff.fit(data, ff.Autoregressive(False, 12, 0, 1, ridge=0, **PLAIN))
    expected = model.forecast(data.isel(time=slice(-empty)), 2)
    data["y"][-empty:] = np.nan
    xr.testing.assert_allclose(model.forecast(data, 2), expected)


def test_a_long_record_without_a_complete_row_is_refused():
    data = driven()
    data["x"][::2] = data["y"][1::2] = np.nan
    with long_route(), pytest.raises(ff.DataError, match="None of the 6000 times"):
        ff.fit(data.chunk(time=1000), CLOSED_FORM)


@pytest.mark.parametrize(
    "method",
    [
        ff.Linear(),
        ff.Polynomial(sparse=False, refine=False),
        ff.Autoregressive(memory=1, refine=False),
        Mean(),
    ],
)
def test_what_workers_are_sent_holds_no_samples(method, monkeypatch):
    sent, moments = [], Excerpt.moments

    def watched(self, of, reach):
        sent.append(len(pickle.dumps(of)))
        return moments(self, of, reach)

    monkeypatch.setattr(Excerpt, "moments", watched)
    with long_route():
        ff.fit(driven(), method, inputs="u", horizon=3)
    assert 0 < max(sent) < 3000


def test_memory_does_not_hold_a_long_record():
    rows, cells = 400_000, 40
    values = da.random.default_rng(0).standard_normal((rows, cells), chunks=(10_000, cells))
    data = xr.DataArray(values, dims=["time", "x"])
    with long_route(1000), pytest.MonkeyPatch.context() as patch:
        patch.setattr(strips, "_GRAPH_BYTES_A_WORKER", 2**24 // strips.worker_count())
        ff.fit(data[:20_000], ff.Linear(False, 1))  # imports take memory too
        tracemalloc.start()
        model = ff.fit(data, ff.Linear(False, 1))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert model.training.count == rows
    assert peak < values.nbytes / 2

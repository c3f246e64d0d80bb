"""Volterra models, against systems whose kernels are known and against the catalytic rod."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter

import fieldfit as ff
from fieldfit.diagnostics import between_sensors, error_indices, kernels, place_sensors

DT = 0.5


def table(**columns):
    length = len(next(iter(columns.values())))
    return xr.Dataset(
        {k: ("time", v) for k, v in columns.items()}, {"time": DT * np.arange(length)}
    )


def lagged(u, pole=0.8):
    return lfilter([0, 1 - pole], [1, -pole], u)


def wiener(samples=1200, seed=0, noise=0.0, offset=0.0):
    """`y = 3 + 2 x + x² / 2`, joined in mid-run so that its starting state is unknown."""
    u = ff.systems.steps(samples + 100, 1, 4, hold=(1, 12), rng=seed)
    x = lagged(u)
    y = 3 + offset + 2 * x + x**2 / 2 + noise * np.random.default_rng(seed).standard_normal(len(u))
    return table(u=u[100:], y=y[100:])


def errors(model, data, window=50):
    names = model.encoding.input_layout.labels()
    run = model.simulate(
        data.isel(time=slice(window)), inputs=data[names].isel(time=slice(window, None))
    )
    return error_indices(data, run)["error"].values


def rms(values):
    return np.sqrt(np.mean(values**2))


@pytest.fixture(scope="module")
def exact():
    return ff.fit(wiener(), ff.Volterra(2, size=2, poles=0.8, ridge=0), inputs="u")


@pytest.fixture(scope="module")
def rod():
    data = ff.systems.catalytic_rod(
        ff.systems.steps(2500, -1, 2, rng=3), points=15, start="ignited"
    )
    return data, ff.fit(data.isel(time=slice(1500)), ff.Volterra(), inputs="u")


def test_kernels_are_the_known_ones(exact):
    found = kernels(exact, 30)
    pulse = lagged(np.eye(30)[0]) / DT
    assert found["h0"].item() == pytest.approx(3, abs=1e-4)
    np.testing.assert_allclose(found["tau"], DT * np.arange(30))
    np.testing.assert_allclose(found["h1"], 2 * pulse, atol=1e-4)
    np.testing.assert_allclose(found["h2"], np.outer(pulse, pulse) / 2, atol=1e-4)
    np.testing.assert_allclose(kernels(exact, 30, {"u": 2})["h1"], 4 * pulse, atol=1e-4)


def test_coefficients_are_in_the_users_units(exact):
    found = exact.coefficients.sel(state="y", term=["1", "L1(u)", "L1(u)*L1(u)"])
    np.testing.assert_allclose(found, [3, 2 / 3, 1 / 18], atol=1e-4)


def test_a_short_history_gives_the_starting_state(exact):
    assert np.abs(errors(exact, wiener(200, seed=5), window=4)).max() < 1e-3


def test_a_long_run_stays_exact(exact):
    assert np.abs(errors(exact, wiener(20_123, seed=5))).max() < 1e-3


def test_a_forecast_uses_no_later_sample(exact):
    data = wiener(400, seed=5, noise=0.05)
    starts = data["time"].values[[3, 40, 300]]
    together = exact.forecast(data, 5, starts=starts)["y"].values
    for row, at in enumerate((3, 40, 300)):
        alone = exact.forecast(
            data.isel(time=slice(at + 1)), 5, inputs=data["u"].values[at + 1 :][:5]
        )
        np.testing.assert_allclose(together[row], alone["y"].values[0], atol=1e-10)


def test_the_search_finds_the_order_and_records_it(tmp_path):
    model = ff.fit(wiener(noise=0.05), ff.Volterra(), inputs="u")
    fresh = wiener(500, seed=1)
    assert model.method.order == 2
    assert rms(errors(model, fresh)) < 0.015
    again = ff.fit(wiener(noise=0.05), model.method, inputs="u")
    assert again.choice is None
    model.save(tmp_path / "model.nc")
    for other in (again, ff.load(tmp_path / "model.nc")):
        np.testing.assert_allclose(errors(other, fresh), errors(model, fresh), atol=1e-9)


@pytest.mark.parametrize("basis", [None, "kautz"])
def test_a_resonance_behind_a_delay(basis):
    pole, u = 0.95 * np.exp(0.4j), np.random.default_rng(0).standard_normal(1500)
    y = lfilter([0] * 13 + [1], np.poly([pole, pole.conjugate()]).real, u)
    data = table(u=u, y=y)
    model = ff.fit(data.isel(time=slice(1000)), ff.Volterra(1, basis), inputs="u")
    assert 9 <= model.method.delay <= 12
    assert np.abs(np.atleast_1d(model.method.poles) - pole).min() < 0.01
    assert rms(errors(model, data, 1000)) < 1e-3 * y.std()


@pytest.mark.parametrize(
    ("samples", "angles"), [(20_000, [0.7]), (2000, [0.25, 1.3]), (8000, [0.05, 2.4])]
)
def test_narrow_resonances_are_found_in_a_record_of_any_length(samples, angles):
    poles = np.exp(np.multiply(angles, 1j - 0.02))
    u, noise = np.random.default_rng(0).standard_normal((2, samples))
    parts = [lfilter([0, 1], np.poly([p, p.conjugate()]).real, u) for p in poles]
    y = sum(part / part.std() for part in parts)
    model = ff.fit(table(u=u, y=y + 0.01 * noise), ff.Volterra(1), inputs="u")
    for pole in poles:
        assert np.abs(np.atleast_1d(model.method.poles) - pole).min() < 2e-3
    assert rms(errors(model, table(u=u, y=y), 1000)) < 0.005


@pytest.mark.parametrize("samples", [1000, 21_000])
def test_dead_time_is_found_for_given_filters(samples):
    data = wiener(samples + 20, noise=0.02)
    data = data.assign(y=data["y"].shift(time=20)).isel(time=slice(20, None))
    model = ff.fit(data, ff.Volterra(2, size=2, poles=0.8), inputs="u")
    assert model.method.delay == 20 and not model.method.offset
    assert rms(errors(model, data, 25)) < 0.025


def test_dead_time_is_found_in_a_product():
    a, b = ff.systems.steps(1200, 1, 4, channels=2, hold=(1, 15), rng=0).T
    data = table(a=a, b=b, y=lagged(np.roll(a, 5), 0.9) * lagged(b, 0.6) + 2 * b)
    model = ff.fit(data, ff.Volterra(2, poles=(0.9, 0.6)), inputs=["a", "b"])
    assert model.method.delay == (5, 0)


def test_any_one_sample_starts_a_run(exact, rod):
    for (data, model), limit in (((wiener(1000, 1), exact), 1e-3), (rod, 1e-2)):
        for start in range(300, 900, 15):
            assert rms(errors(model, data.isel(time=slice(start, start + 10)), 1)) < limit


def test_a_steady_history_gives_its_ambient(exact):
    run = exact.simulate(table(u=np.full(100, 2.0), y=np.full(100, 11.0)), inputs=np.full(80, 3.0))
    assert run["y"].values[-1] == pytest.approx(15.5, abs=1e-3)


@pytest.mark.parametrize("offset", [False, True])
def test_an_update_from_another_ambient_keeps_the_kernels(offset):
    method = ff.Volterra(2, size=2, poles=0.8, ridge=0, offset=offset)
    model = ff.fit(wiener(noise=0.02), method, inputs="u")
    model = ff.control.update(model, wiener(600, 5, 0.02, offset=3))
    for ambient in (0, 3):
        assert rms(errors(model, wiener(400, 1, offset=ambient), 100)) < 0.01


def test_filters_that_never_settle_can_be_updated():
    def slow(seed, gain):
        u = ff.systems.steps(2000, 1, 4, hold=(20, 200), rng=seed)
        return table(u=u[1000:], y=gain * lagged(u, 0.996)[1000:])

    model = ff.fit(slow(0, 1), ff.Volterra(1, size=1, poles=0.996, ridge=0), inputs="u")
    model = ff.control.update(model, slow(1, 2), forgetting=0.98)
    assert ff.control.frequency_response(model, 0)["y"].item() == pytest.approx(2, abs=0.02)


def test_slow_filters_start_from_any_history():
    def periodic(period, ambient):
        u = np.sin(2 * np.pi * np.arange(6000) / period + 1)
        noise = 1e-4 * np.random.default_rng(period).standard_normal(6000)
        return table(u=u[4000:], y=(ambient + lagged(u, 0.998) + noise)[4000:])

    runs = [periodic(*each) for each in ((40, 0.0), (90, 0.02), (150, -0.02))]
    method = ff.Volterra(1, size=1, poles=0.998, ridge=0)
    assert rms(errors(ff.fit(periodic(40, 0), method, inputs="u"), periodic(40, 0), 1)) < 1e-3
    model = ff.fit(runs, replace(method, offset=True), inputs="u")
    assert rms(errors(model, periodic(60, 0.03), 800)) < 1e-3


def test_a_stepper_takes_inputs_by_name():
    a, b = ff.systems.steps(300, -1, 1, channels=2, rng=0).T
    data = table(a=a, b=b, y=lagged(a) - 3 * lagged(b))
    model = ff.fit(data, ff.Volterra(1, size=1, poles=0.8, ridge=0), inputs=["a", "b"])
    stepper = ff.control.Stepper(model, "y")
    state, plan = stepper.start(data.isel(time=slice(200))), data.isel(time=slice(200, 230))
    for named in (plan, plan.to_dataframe()[["b", "a"]], {"b": b[200:230], "a": a[200:230]}):
        np.testing.assert_allclose(stepper.predict(state, named)[0][:, 0], plan["y"], atol=1e-4)
    with pytest.raises(ff.DataError, match="lack 'b'"):
        stepper.step(state, {"a": 0.0})


def test_cross_terms_and_feedthrough():
    a, b = ff.systems.steps(1500, -1, 1, channels=2, hold=(1, 8), rng=0).T
    data = table(a=a, b=b, y=lagged(a) * lagged(b) + 2 * b)
    model = ff.fit(data, ff.Volterra(2, size=1, poles=0.8), inputs=["a", "b"])
    found, pulse = kernels(model, 20), lagged(np.eye(20)[0]) / DT
    assert model.method.feedthrough
    assert found["h1"].sel(input="b", tau=0).item() == pytest.approx(2 / DT, abs=1e-4)
    cross = found["h2"].sel(input1="a", input2="b")
    np.testing.assert_allclose(cross, np.outer(pulse, pulse) / 2, atol=1e-4)


def test_a_squared_input_lies_on_the_diagonal():
    u = np.random.default_rng(0).uniform(1, 4, 800)
    model = ff.fit(table(u=u, y=lagged(u**2)), ff.Volterra(), inputs="u")
    found, pulse = kernels(model, 20), lagged(np.eye(20)[0]) / DT
    assert model.method.diagonal
    np.testing.assert_allclose(found["h1"], 0, atol=2e-3)
    np.testing.assert_allclose(found["h2"], np.diag(pulse) / DT, atol=2e-3)
    # (u - mean)² has the filter's gain, 1 / 3, whatever the units.
    method = ff.Volterra(2, size=1, poles=0.8, ridge=0, diagonal=True)
    terms = ff.fit(table(u=u, y=lagged(u**2)), method, inputs="u").coefficients.sel(state="y")
    assert terms.sel(term=f"L1((u-{u.mean():.6g})^2)").item() == pytest.approx(1 / 3, abs=1e-3)


def test_a_long_record_with_given_filters_needs_no_contest():
    runs = [wiener(11_000, seed, 0.02, offset) for seed, offset in enumerate([0, 3])]
    runs = [run.assign(y=run["y"] + run["u"]) for run in runs]
    model = ff.fit(runs, ff.Volterra(2, size=1, poles=0.8), inputs="u")
    assert model.choice is None and model.method.offset and model.method.feedthrough
    assert rms(errors(model, runs[1])) < 0.025


def test_an_input_that_never_moved_has_no_effect():
    data = wiener(noise=0.02)
    data["valve"] = 0 * data["u"] + 7
    model = ff.fit(data, ff.Volterra(2, size=2, poles=0.8, ridge=0), inputs=["u", "valve"])
    found = kernels(model, 10, {"valve": 7})["h1"]
    np.testing.assert_allclose(found.sel(input="valve"), 0, atol=1e-9)


def test_each_run_gets_its_offset():
    runs = [wiener(300, seed, 0.02, offset) for seed, offset in enumerate([0, 2, -1, 3, 1])]
    model = ff.fit(runs, ff.Volterra(), inputs="u")
    assert model.method.offset
    assert rms(errors(model, wiener(300, 9, offset=-4))) < 0.02


def test_one_training_run_allows_for_another_ambient(exact):
    assert rms(errors(exact, wiener(300, 9, offset=6), 100)) < 1e-3
    with pytest.raises(ff.DataError, match="offset by"):
        errors(exact, wiener(300, 9, offset=60), 100)
    mismatched = wiener(300, 9).assign(u=5 - wiener(300, 9)["u"])
    with pytest.raises(ff.DataError, match="from any response"):
        errors(exact, mismatched, 200)


def test_scattered_gaps_are_bridged():
    data = wiener(noise=0.02)
    data["y"][::40] = np.nan
    model = ff.fit(data, ff.Volterra(2, size=2, poles=0.8), inputs="u")
    assert rms(errors(model, wiener(300, 1))) < 0.06


def test_ensembles_cover_red_errors():
    def noisy(seed, samples):
        data, white = wiener(samples, seed), np.random.default_rng(seed).standard_normal(samples)
        return data.assign(y=data["y"] + lagged(white, 0.9))

    model = ff.fit(noisy(0, 3000), ff.Volterra(2, size=2, poles=0.8, ridge=0), inputs="u")
    data, at = noisy(1, 6000), np.arange(200, 5900, 15)
    members = model.forecast(data, 30, starts=data["time"].values[at], members=100, rng=0)["y"]
    low, high = members.quantile([0.05, 0.95], "member").values
    truth = data["y"].values[at[:, None] + np.arange(1, 31)]
    inside = (low < truth) & (truth < high)
    assert 0.83 < inside[:, 0].mean() < 0.96 and 0.83 < inside[:, -1].mean() < 0.96
    assert (high - low)[:, 0].mean() < 0.6 * (high - low)[:, -1].mean()


def test_the_rod_on_unseen_inputs(rod):
    data, model = rod
    linear = ff.fit(data.isel(time=slice(1500)), ff.Volterra(1), inputs="u")
    error, first_order = (np.abs(errors(m, data, 1500)).mean() for m in (model, linear))
    assert error < 1.5e-4 and error < first_order / 40


@pytest.mark.parametrize("samples", [1, 10, 300])
@pytest.mark.parametrize("coolant", [np.zeros(301), ff.systems.steps(301, -0.3, 0.1, rng=0)])
def test_the_cold_rod_is_refused(rod, samples, coolant):
    cold = ff.systems.catalytic_rod(coolant[: samples + 1], points=15).isel(time=slice(samples))
    with pytest.raises(ff.DataError, match="can't reproduce the history"):
        rod[1].simulate(cold, inputs=np.zeros(5))


@pytest.mark.parametrize("samples", [1, 20, 300])
def test_a_noisy_history_is_accepted(rod, samples):
    data = rod[0].isel(time=slice(1800, 2400))
    noisy = data["temperature"] + 0.1 * np.random.default_rng(0).standard_normal((600, 15))
    found = errors(
        rod[1],
        data.assign(temperature=noisy.where(data.time < data.time[samples], data["temperature"])),
        samples,
    )
    assert rms(found) < 0.05


def test_the_papers_experiment():
    data, ratio = ff.systems.catalytic_rod(np.full(81, 1.4)), []
    for order in (1, 2):
        with pytest.warns(ff.ExtrapolationWarning) if order > 1 else np.errstate():
            model = ff.fit(data, ff.Volterra(order, "laguerre", 6, 0.6), inputs="u")
        ratio.append(np.abs(errors(model, data, 1)).mean())
    assert model.method.initial == "rest"
    assert ratio[0] > 10 * ratio[1]


def test_poor_inputs_get_a_linear_model_and_a_warning():
    u = ff.systems.prbs(1023, 1, 4, hold=3, rng=0)
    model = ff.fit(table(u=u, y=lagged(u**2)), ff.Volterra(), inputs="u")
    assert model.method.order == 1 and "too few levels" in model.summary()
    constant = table(u=np.full(100, 2.0), y=lagged(np.full(100, 2.0)))
    model = ff.fit(constant, ff.Volterra(), inputs="u")
    assert model.method.order == 1
    with pytest.warns(ff.ExtrapolationWarning):
        run = model.simulate(inputs=np.full(60, 3.0))
    assert run["y"].values[-1] == pytest.approx(3, abs=0.1)


def test_a_single_step_test():
    u = np.repeat([1.0, 3.0], [10, 190])
    y = 5 + 2 * lagged(u - 1, 0.9) + 0.01 * np.random.default_rng(0).standard_normal(200)
    model = ff.fit(table(u=u, y=y), ff.Volterra(), inputs="u")
    run = model.simulate(inputs=np.full(100, 2.0))["y"]
    np.testing.assert_allclose(run, 9 - 2 * lagged(np.ones(100), 0.9), atol=0.05)


@pytest.mark.parametrize(
    "settings",
    [
        {"order": 0},
        {"order": 50},
        {"basis": "legendre"},
        {"poles": 1.0},
        {"poles": np.nan},
        {"poles": "slow"},
        {"poles": 0.5j, "basis": "laguerre"},
        {"size": (2, 4)},
        {"size": (4, 2), "order": 3},
        {"ridge": -1},
        {"delay": 1.5},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ff.DataError, match="|".join(settings)):
        ff.Volterra(**settings)


def test_what_the_data_cannot_give_is_refused(exact):
    with pytest.raises(ff.DataError, match="inputs"):
        ff.fit(wiener(), ff.Volterra())
    with pytest.raises(ff.DataError, match="limit is"):
        ff.fit(wiener(), ff.Volterra(5, size=40, poles=0.5), inputs="u")
    with pytest.raises(ff.DataError, match="Too few samples"):
        ff.fit(wiener(30), replace(exact.method, size=9), inputs="u")


def test_error_indices_match_their_integrals():
    t, z = np.linspace(0, 2, 201), np.linspace(3, 0, 31)
    truth = xr.DataArray(np.outer(t, z), {"time": t, "z": z}, name="T")
    found = error_indices(truth, (2 * truth).assign_coords(time=t * (1 + 1e-12)))
    np.testing.assert_allclose(found["iae"], 4.5 * t)
    np.testing.assert_allclose(found["itae"], 8 / 3 * z, rtol=1e-4)
    assert found["mae"].item() == pytest.approx(1.5)
    other = np.linspace(0, 2, 150)
    found = error_indices(truth, xr.DataArray(2 * np.outer(other, z), {"time": other, "z": z}))
    np.testing.assert_allclose(found["itae"], 8 / 3 * z, rtol=1e-4)


def test_columns_on_a_line_give_the_field_between_them():
    places, data = {"a": 4.0, "b": 0.0, "c": 1.0, "d": 2.5}, wiener(400)
    columns = data.assign({k: data["y"] * (1 + z**3) for k, z in places.items()}).drop_vars("y")
    field = place_sensors(columns, places, "T")
    model = ff.fit(field, ff.Volterra(2, size=2, poles=0.8, ridge=0), inputs="u")
    assert between_sensors(kernels(model), z=2.0)["h0"].item() == pytest.approx(27, abs=1e-2)
    np.testing.assert_allclose(between_sensors(field, z=[3.0])["T"][:, 0], 28 * data["y"])
    with pytest.raises(ff.DataError, match="no column 'e'"):
        place_sensors(columns, {"e": 1})


def test_scattered_columns_give_a_plane():
    places = {"a": (0, 0), "b": (2, 0.2), "c": (0.3, 1), "d": (1.5, 0.9), "e": (1, 0.4)}
    t = np.arange(5.0)
    field = place_sensors(table(**{k: t * x - y for k, (x, y) in places.items()}), places)
    found = between_sensors(field["field"], x=[0.5, 1.0], y=[0.2, 0.5, 0.7])
    expected = xr.DataArray(t, dims="time") * found["x"] - found["y"]
    np.testing.assert_allclose(found, expected, atol=1e-10)


def test_inputs_count_where_only_the_output_is_missing():
    u, y = ff.systems.steps(1200, -1, 1, hold=(1, 6), rng=0), np.zeros(1200)
    for k in range(1, 1200):
        y[k] = 0.8 * y[k - 1] + u[k - 1]
    data = xr.Dataset({"y": ("time", y + 0.2 * y**2), "u": ("time", u)}, {"time": np.arange(1200)})
    holed = data.copy(deep=True)
    holed["y"][5::10] = holed["y"][970:995] = np.nan
    history = holed.isel(time=slice(1000))
    model = ff.fit(history, ff.Volterra(2, "laguerre", 2, 0.8), inputs="u")
    run = model.simulate(history, inputs=u[1000:])
    np.testing.assert_allclose(run["y"], data["y"][1000:], atol=1e-3)

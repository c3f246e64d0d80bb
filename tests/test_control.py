"""Steppers, responses, updates and the closed loop."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter

import fieldfit as ff
from fieldfit.control import Stepper, frequency_response, linearize, step_response, update

DT, POLE = 0.25, 0.8
VOLTERRA = ff.Volterra(2, size=2, poles=POLE, ridge=0)
METHODS = [
    VOLTERRA,
    ff.Volterra(2, size=2, poles=POLE, ridge=0, offset=True, feedthrough=True, diagonal=True),
    ff.Linear(lag=1),
    ff.Autoregressive(False, 2, 0, 2),
    ff.Polynomial(degree=2, ridge=0, sparse=False, derivative="finite-difference", refine=False),
]


def plant(samples=600, gain=20.0, square=0.0, seed=0, noise=0.0):
    """`y = 100 + gain x + square x²`, where x lags behind u."""
    u = ff.systems.steps(samples, 2, 6, hold=(1, 12), rng=seed)
    x = u[0] + lfilter([0, 1 - POLE], [1, -POLE], u - u[0])
    y = 100 + gain * x + square * x**2 + noise * np.random.default_rng(seed).normal(size=samples)
    return xr.Dataset({"u": ("time", u), "y": ("time", y)}, {"time": DT * np.arange(samples)})


@pytest.mark.parametrize("method", METHODS)
def test_steps_repeat_a_simulation_and_have_its_slopes(method):
    data = plant(square=1.0, noise=0.1)
    model, plan = ff.fit(data, method, inputs="u"), np.linspace(3, 5, 8)
    history, stepper = data.isel(time=slice(300)), Stepper(model)
    outputs, jacobian = stepper.predict(stepper.start(history), plan)

    def simulated(plan):
        return model.simulate(history, inputs=plan)["y"].values

    np.testing.assert_allclose(outputs[:, 0], simulated(plan), rtol=1e-7)
    slopes = [
        (simulated(plan + nudge) - simulated(plan - nudge)) / 0.02 for nudge in 0.01 * np.eye(8)
    ]
    np.testing.assert_allclose(jacobian[:, 0, :, 0], np.transpose(slopes), atol=2e-3)


def test_steps_follow_the_season():
    data, months = plant(240), np.arange(240)
    data = data.assign(
        y=data["y"] + 30 * np.sin(np.pi * months / 6), u=data["u"] + np.cos(np.pi * months / 6)
    )
    data = data.assign_coords(time=pd.date_range("2000-01", periods=240, freq="MS"))
    model, plan = ff.fit(data, VOLTERRA, inputs="u"), np.full(15, 4.0)
    stepper = Stepper(model)
    outputs = stepper.predict(stepper.start(), plan)[0]
    np.testing.assert_allclose(outputs[:, 0], model.simulate(inputs=plan)["y"], rtol=1e-9)


@pytest.mark.parametrize("method", METHODS[:3])
def test_responses_of_a_first_order_lag(method):
    model, k = ff.fit(plant(), method, inputs="u"), np.arange(30)
    found = step_response(model, 30)["y"].sel(input="u")
    np.testing.assert_allclose(found, 20 * (1 - POLE**k), atol=1e-3)
    np.testing.assert_allclose(found["time"], DT * k)
    gains = frequency_response(model)["y"].sel(input="u")
    shift = np.exp(2j * np.pi * gains["frequency"].values * DT)
    np.testing.assert_allclose(gains, 20 * (1 - POLE) / (shift - POLE), atol=1e-3)
    system = linearize(model)
    assert system.dt == DT and system.input_labels == ["u"]
    assert system.dcgain() == pytest.approx(20, abs=1e-3)


def test_a_nonlinear_response_depends_on_the_working_point_and_the_size():
    model = ff.fit(plant(square=1.0), VOLTERRA, inputs="u")
    assert Stepper(model).steady({"u": 3}).outputs[0] == pytest.approx(169, abs=1e-3)
    assert linearize(model, {"u": 3}).dcgain() == pytest.approx(26, abs=1e-3)
    settled = step_response(model, 100, size=2, about={"u": 3})["y"].values[0, -1]
    assert settled == pytest.approx(28, abs=1e-3)


def test_refusals(monkeypatch):
    model = ff.fit(plant(), VOLTERRA, inputs="u")
    stepper = Stepper(model)
    np.testing.assert_allclose(stepper.limits[:, 0], [2, 6], atol=0.2)
    with pytest.warns(ff.ExtrapolationWarning):
        stepper.step(stepper.start(), 9.0)
    for bad in ([1.0, 2.0], np.nan):
        with pytest.raises(ff.DataError, match="The inputs"):
            stepper.step(stepper.start(), bad)
    with pytest.raises(ff.DataError, match="takes no inputs"):
        Stepper(ff.fit(plant(), ff.Linear(False, 1, True)))
    with pytest.raises(ff.DataError, match="forgetting"):
        update(model, plant(), forgetting=0)
    with pytest.raises(ff.DataError, match="to settle"):
        update(model, plant(5))
    monkeypatch.setitem(sys.modules, "control", None)
    with pytest.raises(ImportError, match=r"pip install .*\[control\]"):
        linearize(model)


def test_updates_without_forgetting_equal_one_fit(tmp_path):
    data = plant(square=1.0, noise=1.0)
    method = ff.Volterra(2, size=2, poles=POLE, ridge=0, initial="steady")
    model = ff.fit(data.isel(time=slice(300)), method, inputs="u")
    for part in (slice(300, 301), slice(301, 450), slice(450, None)):
        model.save(tmp_path / "model.nc")
        model = update(ff.load(tmp_path / "model.nc"), data.isel(time=part))
    whole, plan = ff.fit(data, method, inputs="u"), np.linspace(3, 5, 40)
    ours, theirs = (m.simulate(inputs=plan).isel(time=slice(10, None)) for m in (model, whole))
    xr.testing.assert_allclose(ours, theirs, rtol=1e-8)
    assert model.training.count == 600


def test_forgetting_follows_a_changed_gain_and_leaves_the_old_model():
    old = ff.fit(plant(noise=0.1), VOLTERRA, inputs="u")
    changed = plant(gain=30, seed=1, noise=0.1)
    models = old, update(old, changed), update(old, changed, forgetting=0.98)
    gains = [step_response(model)["y"].values[0, -1] for model in models]
    np.testing.assert_allclose(gains[::2], [20, 30], atol=0.2)
    assert 21 < gains[1] < 29


def test_a_long_constant_spell_does_not_erase_the_model():
    data = plant(noise=0.1)
    model, rng = ff.fit(data, VOLTERRA, inputs="u"), np.random.default_rng(0)
    level = data["u"].values[-1]
    for start in range(600, 6600, 200):
        y = 100 + 20 * level + 0.1 * rng.normal(size=200)
        y += (data["y"].values[-1] - 100 - 20 * level) * POLE ** (start - 599.0 + np.arange(200))
        time = DT * (start + np.arange(200))
        model = update(model, pd.DataFrame({"time": time, "u": level, "y": y}), forgetting=0.95)
    assert step_response(model)["y"].values[0, -1] == pytest.approx(20, abs=1)


def test_the_controller_holds_the_rod_at_its_set_points():
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "rod_mpc.py"))
    wanted, reached, coolant = example["main"]()
    assert np.abs(wanted - reached).reshape(4, 60)[:, -15:].max() < 0.01
    assert coolant.min() >= -1 - 1e-9 and coolant.max() <= 2 + 1e-9

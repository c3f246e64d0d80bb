from dataclasses import dataclass

import numpy as np
import pytest
import scipy
import xarray as xr

import fieldfit as ff
from fieldfit.methods.delay_map import DelayMap
from fieldfit.methods.interface import Candidate, Complexity
from fieldfit.numerics.ensemble import Noise
from fieldfit.numerics.expansion import Expansion


def table(**columns):
    return xr.Dataset({name: ("time", values) for name, values in columns.items()})


def red(seed, count, memory=0.8):
    white = np.random.default_rng(seed).standard_normal(count)
    return scipy.signal.lfilter([1], [1, -memory], white)


@dataclass(frozen=True)
class Guesses:
    """A method whose candidates are `x[k] = factor * x[k-1]`, each in a class of our choosing."""

    guesses: tuple
    modes: bool = False

    def offer(self, samples, contest):
        for factor, complexity in self.guesses:
            image = Expansion(((0,),), np.array([[factor]]), np.zeros(1))
            dynamics = DelayMap(image, Noise(np.ones((1, 1, 1))))
            settings = Guesses(((factor, complexity),))
            contest.score(Candidate(settings, complexity, lambda _, fitted=dynamics: fitted))


def winner(*guesses):
    return ff.fit(table(x=red(0, 3000)), Guesses(guesses), horizon=1).method.guesses[0][0]


def coverage(model, data, steps, starts, measure):
    times = data["time"].values[starts]
    members = measure(model.forecast(data, steps, starts=times, members=100, rng=0))
    low, high = members.quantile([0.05, 0.95], "member").values
    truth = measure(data).values[starts[:, None] + np.arange(1, steps + 1)]
    return np.mean((low < truth) & (truth < high), axis=0)


def test_held_out_errors_match_theory():
    choice = ff.fit(table(x=red(0, 4000)), horizon=5).choice
    correlation = 0.8 ** np.arange(1, 6)
    np.testing.assert_allclose(choice.error, np.sqrt(1 - correlation**2), rtol=0.08)
    np.testing.assert_allclose(choice.persistence, np.sqrt(2 - 2 * correlation), rtol=0.08)


def test_a_complex_class_needs_a_clear_gain():
    assert winner((0.72, Complexity.LINEAR), (0.8, Complexity.NONLINEAR)) == 0.72
    assert winner((0.3, Complexity.LINEAR), (0.8, Complexity.NONLINEAR)) == 0.8
    assert winner((0.8, Complexity.NONLINEAR), (0.7, Complexity.SPARSE)) == 0.7
    assert winner((0.6, Complexity.LINEAR), (0.8, Complexity.LINEAR)) == 0.8


def test_an_unstable_candidate_is_set_aside():
    assert winner((1.02, Complexity.LINEAR), (0.2, Complexity.LINEAR)) == 0.2
    with pytest.raises(ff.DataError, match="No candidate held up"):
        winner((1.02, Complexity.LINEAR), (1.5, Complexity.LINEAR))


@pytest.mark.parametrize("seed", range(5))
def test_white_noise_gives_the_mean_and_a_linear_process_the_linear_model(seed):
    x = np.random.default_rng(seed).standard_normal((600, 2))
    assert isinstance(ff.fit(x).method, ff.Mean)
    for k in range(1, len(x)):
        x[k] += [[0.8, 0.3], [-0.3, 0.8]] @ x[k - 1]
    assert isinstance(ff.fit(x).method, ff.Linear)


def test_noisy_lorenz_gives_lorenz():
    found = ff.fit(ff.systems.lorenz63(1500, 0.01, noise=0.05, rng=0)).coefficients.to_series()
    truth = {
        ("x", "x"): -10,
        ("x", "y"): 10,
        ("y", "x"): 28,
        ("y", "y"): -1,
        ("y", "x*z"): -1,
        ("z", "z"): -8 / 3,
        ("z", "x*y"): 1,
    }
    assert found[found != 0].to_dict() == pytest.approx(truth, rel=0.1)


def test_one_sensor_gets_delays():
    noise = 0.05 * np.random.default_rng(0).standard_normal(400)
    wave = np.sin(0.3 * np.arange(430))
    model = ff.fit(table(x=wave[:400] + noise))
    assert model.method.memory > 1
    np.testing.assert_allclose(model.simulate(steps=30)["x"], wave[400:], atol=0.1)


def test_a_driven_record_gets_a_driven_model():
    u = ff.systems.steps(900, -1, 1, rng=0)
    y = scipy.signal.lfilter([0.2], [1, -0.8], u)
    y += 0.5 * y**2
    data = table(u=u, y=y + 0.01 * y.std() * np.random.default_rng(0).standard_normal(900))
    model = ff.fit(data.isel(time=slice(700)), inputs="u")
    assert np.std(model.simulate(inputs=u[700:])["y"] - y[700:]) < 0.02 * y.std()
    assert {name.split("(")[0] for name in model.candidates["settings"]} >= {
        "Mean",
        "Linear",
        "Autoregressive",
        "Volterra",
    }


@pytest.mark.parametrize("count", [10, 12, 21, 40])
def test_a_tiny_record_gets_a_bounded_model(count):
    angle = 0.6 * np.arange(count)
    data = table(x=np.exp(np.sin(angle)), y=np.exp(np.cos(angle)))
    assert np.abs(ff.fit(data).simulate(steps=200).to_dataarray()).max() < 10


def test_too_few_samples_are_refused():
    with pytest.raises(ff.DataError, match="Too few samples"):
        ff.fit(table(x=red(0, 6)))


def test_ensembles_cover_a_region_with_what_discarded_modes_hold():
    data = ff.systems.ocean(90, rng=0).sel(lat=slice(-20, 20), lon=slice(150, 280))
    model = ff.fit(data.isel(time=slice(480)), ff.Linear(modes=1), horizon=6)
    for box in ({"lon": slice(220, 250)}, {"lon": slice(150, 170)}):
        inside = coverage(
            model,
            data,
            6,
            np.arange(480, 1070, 4),
            lambda fields, box=box: fields["sst"].sel(box).mean(["lat", "lon"]),
        )
        assert 0.82 < inside.mean() < 0.96


def test_ensembles_of_a_wrong_model_are_widened():
    # A first-order model takes these persistent kicks for independent ones.
    x = scipy.signal.lfilter([1], [1, -0.8], red(0, 6000))
    data = table(x=x).assign_coords(time=np.arange(len(x)))
    train, starts = data.isel(time=slice(3000)), np.arange(3000, 5990, 5)
    textbook, calibrated = (
        coverage(ff.fit(train, method, horizon=6), data, 6, starts, lambda fields: fields["x"])
        for method in (ff.Linear(False, 1), ff.Linear(lag=1))
    )
    assert textbook[-1] < 0.8
    assert np.all((calibrated > 0.84) & (calibrated < 0.95))


def test_no_candidate_is_scored_on_its_own_training_data():
    noise = np.random.default_rng(0).standard_normal((300, 30))
    assert ff.fit(noise, ff.Automatic(modes=False)).candidates["error"].min() > 0.99


def test_an_exact_model_is_not_said_to_trail_another():
    model = ff.fit(table(x=np.sin(0.3 * np.arange(600))))
    assert model.method.memory == 2
    assert "rounding" in model.choice.reason


def test_poles_that_saw_the_held_out_data_do_not_win_by_it():
    rng = np.random.default_rng(3)
    u = np.repeat(rng.standard_normal(60), 10)
    noise = scipy.signal.lfilter([0.3], [1, -0.9], rng.standard_normal(600))
    y = scipy.signal.lfilter([0, 0.2], [1, -0.8], u) + noise
    assert not isinstance(ff.fit(table(u=u, y=y), inputs="u").method, ff.Volterra)

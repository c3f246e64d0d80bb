"""Polynomial models: their settings, their search, and whether their runs hold up."""

import numpy as np
import pytest
import xarray as xr
from scipy.integrate import solve_ivp

import fieldfit as ff
from fieldfit.methods.flow import Flow
from fieldfit.methods.stability import check_long_run
from fieldfit.numerics.ensemble import Noise
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.terms import monomials, term_values

PLAIN = {"ridge": 0, "sparse": False, "derivative": "finite-difference", "refine": False}
LORENZ = {
    ("x", "x"): -10,
    ("x", "y"): 10,
    ("y", "x"): 28,
    ("y", "y"): -1,
    ("y", "x*z"): -1,
    ("z", "z"): -8 / 3,
    ("z", "x*y"): 1,
}


def table(values, dt=1.0):
    columns = {f"a{k}": ("time", column) for k, column in enumerate(values.T)}
    return xr.Dataset(columns, {"time": dt * np.arange(len(values))})


def values_of(data):
    return data.to_dataarray().transpose("time", ...).values


def lorenz_error(model):
    difference = model.coefficients.copy()
    for place, value in LORENZ.items():
        difference.loc[place] -= value
    return float(abs(difference).max())


@pytest.fixture(scope="module")
def lorenz():
    return ff.systems.lorenz63(2000)


@pytest.fixture(scope="module")
def wake():
    """Five modes of a limit cycle and its transient. No quadratic equations of them are exact."""
    time = np.arange(1000)
    radius = 1 / np.sqrt(1 + np.exp(-0.05 * (time - 120)))
    first = radius * np.exp(1j * np.cumsum(0.2 + 0.04 * radius**4))
    second = 0.2 * first**2 + 0.01 * first**3
    shift = 0.7 * radius**2 + 0.1 * radius**6
    return np.column_stack([first.real, first.imag, second.real, second.imag, shift])


@pytest.fixture(scope="module")
def wake_model(wake):
    return ff.fit(table(wake[:600]), ff.Polynomial())


def test_the_closed_form_is_least_squares_with_no_search(lorenz):
    model, s = ff.fit(lorenz, ff.Polynomial(**PLAIN)), values_of(lorenz)
    rates = (8 * (s[3:-1] - s[1:-3]) - s[4:] + s[:-4]) / 12 / 0.01
    expected = np.linalg.lstsq(term_values(monomials(3, 2), s[2:-2]), rates)[0].T
    np.testing.assert_allclose(model.coefficients, expected, atol=1e-7)
    assert model.choice is None


def test_exact_equations_end_the_search(lorenz):
    model = ff.fit(lorenz, ff.Polynomial())
    assert np.count_nonzero(model.coefficients) == 7
    assert lorenz_error(model) < 1e-3
    assert len(model.candidates) == 1


@pytest.mark.parametrize(
    "given",
    [
        {"sparse": False, "refine": False},
        {"sparse": True, "derivative": "finite-difference"},
        {"sparse": True, "ridge": 1e-12},
        {"sparse": True, "refine": True},
        {"conserve": True, "refine": False},
        {"ridge": 1e-8, "sparse": False, "conserve": False},
    ],
)
def test_given_settings_are_obeyed_and_recorded(lorenz, given):
    data = lorenz.isel(time=slice(800))
    model = ff.fit(data, ff.Polynomial(**given))
    assert {name: getattr(model.method, name) for name in given} == given
    assert lorenz_error(model) < 0.1
    again = ff.fit(data, model.method)
    assert again.choice is None
    np.testing.assert_allclose(again.coefficients, model.coefficients, atol=1e-9)


def test_a_wake_is_followed_where_least_squares_blows_up(wake, wake_model):
    with pytest.raises(ff.DivergenceError):
        ff.fit(table(wake[:600]), ff.Polynomial(**PLAIN)).simulate(steps=4000, members=5, rng=0)
    run, rest = values_of(wake_model.simulate(steps=4000)), wake[600:]
    assert wake_model.method.degree == 2
    assert np.linalg.norm(run[:400] - rest) < 0.2 * np.linalg.norm(rest - rest.mean(axis=0))
    assert run[-400:, 0].std() == pytest.approx(rest[:, 0].std(), rel=0.1)
    assert np.abs(values_of(wake_model.simulate(steps=4000, members=20, rng=0))).max() < 3


def test_the_printed_equations_are_those_that_run(wake, wake_model):
    terms, coefficients = monomials(5, 2), wake_model.coefficients.values
    expected = solve_ivp(
        lambda t, s: coefficients @ term_values(terms, s[None])[0],
        (0, 60),
        wake[599],
        t_eval=range(1, 61),
        rtol=1e-9,
        atol=1e-11,
    )
    np.testing.assert_allclose(values_of(wake_model.simulate(steps=60)), expected.y.T, atol=1e-5)


def test_units_change_a_refined_fit_by_their_factors_alone(wake):
    method = ff.Polynomial(**PLAIN | {"ridge": 1e-2, "conserve": True, "refine": True})
    units = np.array([1e3, -1, 0.01, 5, -20])
    plain, scaled = (
        values_of(ff.fit(data, method).simulate(steps=100))
        for data in (table(wake[:400]), table(units * wake[:400], dt=0.3))
    )
    np.testing.assert_allclose(scaled / units, plain, atol=1e-5)


def test_noise_driven_data_get_a_linear_model_that_says_so():
    rng, states = np.random.default_rng(0), np.zeros((1500, 3))
    step = np.array([[0.9, 0.2, 0], [-0.2, 0.9, 0], [0, 0.1, 0.7]])
    for k in range(1, len(states)):
        states[k] = step @ states[k - 1] + rng.standard_normal(3)
    model = ff.fit(table(states), ff.Polynomial())
    assert model.method.degree == 1
    assert "No model of degree 2" in " ".join(model.summary().split())
    run = values_of(model.simulate(steps=3000, members=4, rng=0))
    np.testing.assert_allclose(run.std(axis=(0, 2)), states.std(axis=0), rtol=0.2)


def test_a_fast_oscillation_is_not_taken_for_noise():
    turn = np.exp(1.3j * np.arange(500))
    states = np.column_stack([turn.real, turn.imag])
    run = values_of(ff.fit(table(states[:300]), ff.Polynomial(sparse=False)).simulate(steps=200))
    np.testing.assert_allclose(run, states[300:], atol=0.05)


def test_a_short_growing_record_gives_no_nonlinear_blow_up():
    model = ff.fit(
        ff.systems.lorenz63(1000, noise=0.02, rng=0).isel(time=slice(20)), ff.Polynomial()
    )
    assert np.abs(values_of(model.simulate(steps=100, members=10, rng=0))).max() < 1e4


@pytest.mark.parametrize("sparse", [None, False])
@pytest.mark.parametrize("rate", [-0.002, 0.004])
def test_growth_and_decay_survive(rate, sparse):
    spiral = np.exp((rate + 0.3j) * np.arange(700))
    states = np.column_stack([spiral.real, spiral.imag])
    noisy = states[:400] + 0.003 * np.random.default_rng(0).standard_normal((400, 2))
    run = values_of(ff.fit(table(noisy), ff.Polynomial(sparse=sparse)).simulate(steps=300))
    assert np.linalg.norm(run[-1]) == pytest.approx(abs(spiral[-1]), rel=0.1)


def test_a_cubic_system_with_an_input():
    u = ff.systems.steps(600, -1, 1, rng=0)
    x = np.zeros(600)
    for k in range(599):
        x[k + 1] = solve_ivp(
            lambda t, s, u: s - s**3 + u, (0, 0.1), x[k : k + 1], args=(u[k],), rtol=1e-9
        ).y[0, -1]
    data = xr.Dataset({"x": ("time", x), "u": ("time", u)}, {"time": 0.1 * np.arange(600)})
    for sparse in (None, False):
        model = ff.fit(data, ff.Polynomial(degree=3, sparse=sparse), inputs="u")
        found = model.coefficients.sel(state="x", term=["x", "u", "x*x*x"])
        np.testing.assert_allclose(found, [1, 1, -1], atol=0.05)


def test_the_modes_of_a_field_are_chosen(lorenz):
    x = np.linspace(0, np.pi, 30)
    field = values_of(lorenz)[:1000] @ np.sin(np.outer([1, 2, 3], x))
    field += 0.01 * np.random.default_rng(0).standard_normal(field.shape)
    data = xr.DataArray(field, {"time": 0.01 * np.arange(1000), "x": x}, name="u")
    model = ff.fit(data[:950], ff.Polynomial(refine=False))
    assert (model.method.modes, model.method.degree) == (3, 2)
    assert abs(model.simulate(steps=50)["u"].values - field[950:]).max() < 0.05 * field.std()


def test_the_genetic_solver_finds_both_lobes_and_keeps_its_costs(lorenz, tmp_path):
    ff.fit(lorenz, ff.Polynomial(solver="genetic")).save(tmp_path / "model.nc")
    model = ff.load(tmp_path / "model.nc")
    assert model.choice is None
    costs = model.dynamics.costs
    assert len(costs) == model.method.solver.generations + 1
    assert np.diff(costs).max() < 1e-12 and costs[-1] < 1e-3 * costs[0]
    run = values_of(model.simulate(steps=20_000))
    assert 0.3 < np.mean(run[:, 0] > 0) < 0.7
    np.testing.assert_allclose(run.std(axis=0), [7.92, 9.01, 8.62], rtol=0.1)


def test_the_cost_is_the_tendencies_error_with_b_eliminated(lorenz):
    model, s = ff.fit(lorenz, ff.Polynomial(solver=ff.Genetic.paper())), values_of(lorenz)
    rates = (8 * (s[3:-1] - s[1:-3]) - s[4:] + s[:-4]) / 12
    terms = term_values(monomials(3, 2), s[2:-2])
    residuals = (rates - 0.01 * terms @ model.coefficients.values.T) / s.std(axis=0)
    assert np.mean(residuals**2, axis=0).sum() == pytest.approx(model.dynamics.costs[-1], rel=1e-2)
    np.testing.assert_allclose(terms[:, :4].T @ residuals, 0, atol=1e-6)


@pytest.mark.parametrize(
    "settings",
    [
        {"ridge": -1},
        {"ridge": np.nan},
        {"ridge": "big"},
        {"degree": 0},
        {"degree": None},
        {"solver": "annealing"},
        {"derivative": "spline"},
        {"refine": "yes"},
        {"sparse": True, "conserve": True},
        {"degree": 1, "solver": "genetic"},
    ],
)
def test_bad_settings_are_refused_by_name(settings):
    with pytest.raises(ff.DataError, match=next(iter(settings))):
        ff.Polynomial(**settings)


def test_too_many_terms_are_refused(lorenz):
    with pytest.raises(ff.DataError, match="terms an equation"):
        ff.fit(lorenz, ff.Polynomial(degree=40))


def test_a_model_that_escapes_from_an_early_start_only_is_rejected():
    # ds/dt = s² - 1 comes to rest from below 1, where this record ends, but not from its start.
    record = table(np.r_[np.full(10, 3.0), np.zeros(190)][:, None])
    samples = ff.fit(record, ff.Linear(lag=1, modes=False)).samples
    tendency = Expansion(monomials(1, 2), np.array([[-0.1, 0.0, 0.1]]), np.zeros(1))
    flow = Flow(tendency, Noise(np.zeros((1, 1, 1))))
    check_long_run(flow, samples.last(150))
    with pytest.raises(ff.DataError, match="diverged"):
        check_long_run(flow, samples)

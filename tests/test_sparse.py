import itertools
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy.integrate import solve_ivp

import fieldfit as ff
from fieldfit.data.read import as_runs
from fieldfit.equations import coefficient_table
from fieldfit.learning import learn_encoding
from fieldfit.methods import sparse_flow
from fieldfit.methods.flow import Flow
from fieldfit.methods.sparse_flow import SparseFit
from fieldfit.methods.weak_form import Bumps, sensor_noise
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.solve import solve
from fieldfit.numerics.subset import select_terms
from fieldfit.numerics.terms import monomials

LORENZ = {
    "x": {"x": -10, "y": 10},
    "y": {"x": 28, "y": -1, "x*z": -1},
    "z": {"z": -8 / 3, "x*y": 1},
}


def lorenz(_, s):
    return np.array([10 * (s[1] - s[0]), s[0] * (28 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]])


def dataset(names, values, dt):
    columns = {name: ("time", column) for name, column in zip(names, values.T, strict=True)}
    return xr.Dataset(columns, {"time": dt * np.arange(len(values))})


def run(tendency, start, count, dt):
    times = dt * np.arange(count)
    return solve_ivp(tendency, (0, times[-1]), start, "DOP853", times, rtol=1e-11, atol=1e-11).y.T


def noisy(values, share, seed=0):
    return values + share * values.std(axis=0) * np.random.default_rng(seed).normal(
        size=values.shape
    )


def encode(data, inputs=()):
    encoding, _, found = learn_encoding(as_runs(data), list(inputs), False, False, None)
    return encoding, found.samples


def discover(data, degree=2, inputs=()):
    encoding, samples = encode(data, inputs)
    fit = SparseFit(samples, degree)
    return fit, coefficient_table(fit.fit(None).equation(), encoding)


def truth_like(table, equations):
    truth = xr.zeros_like(table["coefficients"])
    for state, terms in equations.items():
        for term, value in terms.items():
            truth.loc[state, term] = value
    return truth.values


def assert_found(table, equations, error):
    found, truth = table["coefficients"].values, truth_like(table, equations)
    np.testing.assert_array_equal(found != 0, truth != 0)
    assert np.linalg.norm(found - truth) < error * np.linalg.norm(truth)


def kicked(tendency, start, count, dt, strength):
    rng, state, h, states = np.random.default_rng(0), np.array(start, float), dt / 4, []
    for kick in strength * np.sqrt(h) * rng.normal(size=(4 * count, len(start))):
        states.append(state)
        slope = tendency(0, state)
        state = state + kick + h / 2 * (slope + tendency(0, state + kick + h * slope))
    return np.array(states[::4])


@pytest.fixture(scope="module")
def path():
    return run(lorenz, [-8, 7, 27], 2000, 0.01)


@pytest.mark.parametrize("seed", range(5))
def test_selection_matches_an_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    terms = rng.normal(size=(60, 8)) + 1.5 * rng.normal(size=(60, 1))
    target = terms[:, :3] @ [1, -1, 0.4] + 0.5 * rng.normal(size=60)

    def cost(mask):
        fitted = terms[:, list(mask)] @ np.linalg.lstsq(terms[:, list(mask)], target)[0]
        return 60 * np.log(np.sum((target - fitted) ** 2)) + 8 * sum(mask)

    both = np.column_stack([terms, target])
    best = min(itertools.product([False, True], repeat=8), key=cost)
    assert tuple(select_terms(both.T @ both, 8.0, 60)) == best


def test_selection_keeps_forced_terms_and_its_limit_and_skips_duplicates():
    terms = np.random.default_rng(0).normal(size=(100, 4))
    both = np.column_stack([terms, terms[:, 0], np.zeros(100), terms @ [3, 2, 1, 0]])
    gram = both.T @ both
    assert np.flatnonzero(select_terms(gram, [9, 9, 9, 9, 10, 9], 100)).tolist() == [0, 1, 2]
    assert np.flatnonzero(select_terms(gram, [9, 9, 9, -1, 10, 9], 100, most=2)).tolist() == [0, 3]


def test_sensor_noise_is_measured(path):
    _, samples = encode(dataset("xyz", noisy(path, 0.05), 0.01))
    np.testing.assert_allclose(np.sqrt(sensor_noise(samples)), 0.05, rtol=0.1)


@pytest.mark.parametrize(("share", "error"), [(0, 1e-6), (0.02, 0.05)])
def test_weak_moments_give_the_tendency_and_span_no_gap(path, share, error):
    values = noisy(path, share)
    values[700:740] = np.nan
    encoding, samples = encode(dataset("xyz", values, 0.01))
    terms = monomials(3, 2)
    found = solve(Bumps.suiting(samples).folds(terms, samples.zero, samples).without(2))
    flow = Flow.fitted(Expansion(terms, found, samples.zero), samples, samples.rows(1))
    table = coefficient_table(flow.equation(), encoding)
    # The constants are poorly determined, as the attractor lies far from the origin.
    difference = (table["coefficients"].values - truth_like(table, LORENZ))[:, 1:]
    assert np.abs(difference).max() < 28 * error


@pytest.mark.parametrize(
    ("share", "every", "error"), [(0, 1, 1e-8), (0, 10, 1e-6), (0.05, 1, 0.005), (0.2, 1, 0.02)]
)
def test_lorenz_is_found(path, share, every, error):
    fit, table = discover(dataset("xyz", noisy(path[::every], share), 0.01 * every))
    assert_found(table, LORENZ, error)
    assert fit.explains_data
    if share:
        np.testing.assert_allclose(np.sqrt(fit.sensor), share, rtol=0.08)
    else:
        assert fit.sensor is None


def test_a_simulators_truncation_error_adds_no_terms():
    states, h = [np.array([-8.0, 7, 27])], 0.02
    for _ in range(1000):
        slopes = [lorenz(0, states[-1])]
        for share in (0.5, 0.5, 1):
            slopes.append(lorenz(0, states[-1] + share * h * slopes[-1]))
        states.append(states[-1] + h * np.array([1, 2, 2, 1]) @ slopes / 6)
    assert_found(discover(dataset("xyz", np.array(states), h))[1], LORENZ, 1e-3)


def test_standard_errors_match_the_scatter(path):
    scores = []
    for seed in range(15):
        _, table = discover(dataset("xyz", noisy(path[:800], 0.05, seed), 0.01))
        truth, errors = truth_like(table, LORENZ), table["standard_errors"].values
        scores.append((table["coefficients"].values - truth)[truth != 0] / errors[truth != 0])
        assert not errors[table["coefficients"].values == 0].any()
    assert 0.75 < np.sqrt(np.mean(np.square(scores))) < 1.3


def test_units_and_the_origin_of_time_change_only_the_scale(path):
    values, scales = noisy(path[:1000], 0.1), np.array([1e-6, -40, 1e5])
    _, plain = discover(dataset("xyz", values, 0.01))
    other = dataset("xyz", values * scales, 36.0)
    _, scaled = discover(other.assign_coords(time=other.time + 7200))
    factor = np.outer(scales, [1 / scales[list(term)].prod() for term in monomials(3, 2)]) / 3600
    np.testing.assert_allclose(scaled["coefficients"] / factor, plain["coefficients"], rtol=1e-6)
    np.testing.assert_allclose(
        scaled["standard_errors"] / abs(factor), plain["standard_errors"], rtol=1e-6
    )


def test_runs_and_gaps_are_not_joined(path):
    values = noisy(path, 0.02)
    values[300:320] = values[1500] = np.nan
    runs = [dataset("xyz", part, 0.01) for part in (values[1000:], values[:700])]
    assert_found(discover(runs)[1], LORENZ, 0.005)


def test_a_cubic_oscillator_with_a_held_input():
    def duffing(_, s, u):
        return [s[1], u - s[0] - 0.2 * s[1] - s[0] ** 3]

    drive, states = 2 * np.random.default_rng(0).normal(size=600), [np.zeros(2)]
    for u in drive[:-1]:
        states.append(solve_ivp(duffing, (0, 0.2), states[-1], args=(u,), rtol=1e-9).y[:, -1])
    data = dataset("xvu", np.column_stack([noisy(np.array(states), 0.05), drive]), 0.2)
    equations = {"x": {"v": 1}, "v": {"x": -1, "v": -0.2, "x*x*x": -1, "u": 1}}
    assert_found(discover(data, 3, ["u"])[1], equations, 0.02)


def test_twenty_one_rows():
    values = run(lambda _, s: s * [0.55 - 0.028 * s[1], 0.024 * s[0] - 0.8], [33, 6], 21, 1.0)
    equations = {"h": {"h": 0.55, "h*l": -0.028}, "l": {"l": -0.8, "h*l": 0.024}}
    assert_found(discover(dataset("hl", noisy(values, 0.05), 1.0))[1], equations, 0.05)
    with pytest.raises(ff.DataError, match="Too few samples"):
        discover(dataset("hl", values[:6], 1.0))


def test_many_variables_take_a_working_set():
    def tendency(_, s):
        return (np.roll(s, -1) - np.roll(s, 2)) * np.roll(s, 1) - s + 8

    names = "abcdefghij"
    values = run(tendency, 8 + np.random.default_rng(0).normal(size=10), 1200, 0.02)[200:]
    equations = {}
    for i, name in enumerate(names):
        ahead, behind = ("*".join(sorted(names[i - 1] + names[k])) for k in (i - 9, i - 2))
        equations[name] = {"1": 8, name: -1, ahead: 1, behind: -1}
    assert_found(discover(dataset(names, noisy(values, 0.05), 0.02))[1], equations, 0.005)


def test_a_long_record_is_thinned(monkeypatch):
    monkeypatch.setattr(sparse_flow, "_MOST_ENTRIES", 2e5)
    values = noisy(run(lorenz, [-8, 7, 27], 20_000, 0.001), 0.02)
    assert_found(discover(dataset("xyz", values, 0.001))[1], LORENZ, 0.005)


@pytest.mark.parametrize("share", [0, 0.1])
def test_white_forcing_hides_no_damping_and_is_told_from_sensor_noise(share):
    values = kicked(lambda _, s: np.array([[-1, 2], [-2, -1]]) @ s, [0, 0], 4000, 0.05, 1.0)
    fit, table = discover(dataset("xy", noisy(values, share), 0.05))
    assert_found(table, {"x": {"x": -1, "y": 2}, "y": {"x": -2, "y": -1}}, 0.12)
    assert not fit.explains_data
    assert (fit.sensor is None) == (share == 0)
    kicks = np.diag(fit.fit(None).noise.covariance[0]) * values.var(axis=0)
    np.testing.assert_allclose(kicks, 0.05, rtol=0.35)


def test_what_no_polynomial_explains_is_not_called_explained():
    pendulum = run(lambda _, s: [s[1], -np.sin(s[0])], [2.5, 0], 1000, 0.1)
    assert not discover(dataset("xv", noisy(pendulum, 0.005), 0.1))[0].explains_data
    fit, _ = discover(dataset("xyz", np.random.default_rng(0).normal(size=(300, 3)), 1.0))
    assert not fit.explains_data
    assert not fit.kept.any()


@pytest.fixture(scope="module")
def observed(path):
    values = noisy(path, 0.1)
    _, samples = encode(dataset("xyz", values, 0.01))
    true = (path - values.mean(axis=0)) / values.std(axis=0)
    return SparseFit(samples, 2).fit(None), samples, true


def test_starts_are_filtered_from_the_past_alone(observed):
    flow, samples, true = observed
    at = np.r_[0, 3, 100:1900:20]
    starts = flow.start(samples, at)
    assert np.std(starts - true[at]) < 0.3 * np.std(samples.states[at] - true[at])
    np.testing.assert_array_equal(starts[0], samples.states[0])
    altered = replace(samples, states=np.where(samples.tick[:, None] > 500, 9, samples.states))
    np.testing.assert_allclose(flow.start(altered, at[at <= 500]), starts[at <= 500])
    np.testing.assert_array_equal(replace(flow, sensor=None).start(samples, at), samples.states[at])


def test_a_start_follows_samples_that_the_model_cannot_explain(observed):
    flow, samples, _ = observed
    jumped = replace(samples, states=samples.states + 2.0 * (samples.tick[:, None] >= 500))
    assert np.abs(flow.start(jumped, np.array([500])) - jumped.states[500]).max() < 0.5


def test_members_cover_noisy_samples_without_being_driven_by_their_noise(observed):
    flow, samples, _ = observed
    assert np.trace(flow.noise.covariance[0]) < 1e-3 * flow.sensor.sum()
    at, drive = np.arange(100, 1900, 20), (np.zeros((90, 60, 0)), np.zeros((90, 60)))
    members = flow.run(flow.start(samples, at), *drive, 60, np.random.default_rng(0))
    actual = samples.states[at[:, None] + np.arange(1, 61)]
    low, high = np.quantile(members, [0.05, 0.95], axis=2)
    assert 0.84 < np.mean((low < actual) & (actual < high)) < 0.95


def test_equations_that_escape_are_moved_within_their_errors(observed, monkeypatch):
    likeliest, samples, _ = observed
    fit, before = SparseFit(samples, 2), likeliest.tendency.coefficients

    # Which chaotic runs escape depends on rounding, so the edge of the basin is put here by hand.
    def beyond_the_edge(flow, _):
        return flow.tendency.coefficients[2, 3] < before[2, 3]

    monkeypatch.setattr(sparse_flow, "_holds", beyond_the_edge)
    moved = fit.fit(None)
    assert beyond_the_edge(moved, samples)
    assert (np.abs(moved.tendency.coefficients - before) <= 4 * likeliest.errors).all()
    monkeypatch.setattr(sparse_flow, "_holds", lambda *_: False)
    np.testing.assert_array_equal(fit.fit(None).tendency.coefficients, before)

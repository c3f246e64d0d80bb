"""The integrators against SciPy and closed forms, where each of their shortcuts could fail."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from fieldfit.numerics.compiled import interpreting
from fieldfit.numerics.ensemble import Noise
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.integrate import integrator, one_step
from fieldfit.numerics.terms import monomials


def equations(*rows, inputs=0):
    """An expansion from one {term: coefficient} for each equation."""
    terms = tuple(sorted({term for row in rows for term in row}))
    table = np.array([[row.get(term, 0.0) for term in terms] for row in rows])
    return Expansion(terms, table, np.zeros(len(rows) + inputs))


def random_equations(size, inputs, degree, share=1.0):
    rng = np.random.default_rng(size)
    terms = tuple(term for term in monomials(size + inputs, degree) if rng.random() < share)
    table = 0.05 * rng.normal(size=(size, len(terms))) / np.sqrt(len(terms))
    return Expansion(terms, table, np.zeros(size + inputs)), 0.4 * rng.normal(size=size)


def follow(tendency, start, forcing, tolerance=1e-8, noisy=False):
    """The samples, and the index of the one that diverged or -1. `forcing` may be a length."""
    forcing = np.zeros((forcing, 0)) if isinstance(forcing, int) else forcing
    out = np.zeros((1, len(forcing), len(start), 1))
    advance = integrator(tendency, np.array([start], float), forcing[None], noisy, tolerance)
    return out[0, :, :, 0], advance(slice(None), out)[1]


def truth(tendency, state, forcing):
    states = []
    for held in forcing:

        def rate(t, s, held=held):
            return tendency(np.r_[s, held])

        state = solve_ivp(rate, (0, 1), state, "DOP853", rtol=1e-13, atol=1e-13).y[:, -1]
        states.append(state)
    return np.array(states)


@pytest.mark.parametrize("share", [1.0, 0.3])
@pytest.mark.parametrize(
    ("size", "inputs", "degree"), [(1, 0, 5), (3, 2, 4), (6, 1, 3), (17, 0, 1), (37, 1, 2)]
)
def test_a_series_of_any_degree_meets_its_tolerance(size, inputs, degree, share):
    tendency, start = random_equations(size, inputs, degree, share)
    forcing = np.random.default_rng(0).uniform(-1, 1, (5, inputs)).repeat([1, 1, 12, 1, 5], axis=0)
    expected = truth(tendency, start, forcing)
    for tolerance in (1e-5, 1e-8, 1e-11):
        found, _ = follow(tendency, start, forcing, tolerance)
        np.testing.assert_allclose(found, expected, rtol=0, atol=3 * tolerance)
    with interpreting():
        plain, _ = follow(tendency, start, forcing)
    np.testing.assert_allclose(plain, expected, rtol=0, atol=3e-8)


def test_a_gap_in_the_series_is_not_taken_for_its_end():
    # From rest x = t and y = t¹⁶ / 16, of which no order that a step takes shows anything.
    found, _ = follow(equations({(): 0.5}, {(0,) * 15: 0.5}), [0, 0], 3)
    np.testing.assert_allclose(found[:, 1], np.array([0.5, 1, 1.5]) ** 16 / 16, 1e-7, 1e-8)


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("rate", [30, 5000])
def test_a_stiff_equation_runs(rate, noisy):
    found, diverged = follow(
        equations({(0,): -0.1}, {(0, 0): rate, (1,): -rate}), [1, 5], 8, noisy=noisy
    )
    times = np.arange(1, 9)
    assert diverged == -1
    np.testing.assert_allclose(found[:, 1], rate / (rate - 0.2) * np.exp(-0.2 * times), atol=5e-8)


def test_a_long_oscillation_keeps_its_phase_and_rest_stays_at_rest():
    turn = equations({(1,): -0.3}, {(0,): 0.3})
    found, _ = follow(turn, [1, 0], 10_000)
    np.testing.assert_allclose(found[:, 0], np.cos(0.3 * np.arange(1, 10_001)), atol=3e-6)
    found, diverged = follow(turn, [0, 0], 10_000)
    assert diverged == -1
    assert not found.any()


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("degree", [2, 3, 5])
@pytest.mark.parametrize("pole", [0.001, 0.99, 1.01, 37.5])
def test_a_pole_is_reported_in_its_step(pole, degree, noisy):
    growth = equations({(0,) * degree: 1 / ((degree - 1) * pole)})
    found, diverged = follow(growth, [1], 50, noisy=noisy)
    assert diverged == int(pole)
    expected = (1 - np.arange(1, diverged + 1) / pole) ** (1 / (1 - degree))
    np.testing.assert_allclose(found[:diverged, 0], expected, rtol=1e-4)


def test_slow_growth_is_reported_where_it_passes_the_limit():
    assert follow(equations({(0,): 0.01}), [1], 3000)[1] == int(np.log(1e8) / 0.01)


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("start", [np.nan, np.inf, 1e200])
def test_a_start_out_of_range_diverges_at_once(start, noisy):
    assert follow(equations({(0, 0): -0.1}), [start], 5, noisy=noisy)[1] == 0


@pytest.mark.parametrize("rows", [1, 128, 300])
def test_rows_abreast_keep_their_own_starts_and_inputs(rows):
    state, held = np.random.default_rng(rows).uniform(0.5, 2, (2, rows))
    found = one_step(equations({(0, 0, 1): -1.0}, inputs=1), np.c_[state, held], 1e-6)
    np.testing.assert_allclose(found[:, 0], state / (1 + held * state), atol=5e-6)


def test_one_row_that_diverges_is_not_hidden_by_the_rest():
    vectors = np.full((300, 1), 0.1)
    vectors[-1] = 1.2
    assert one_step(equations({(0, 0): 1.0}), vectors, 1e-6) is None


def test_many_kicks_are_numpys_numbers_too():
    kicks = Noise(np.eye(2)[None]).draw(np.random.default_rng(0), np.zeros((1, 500)), 128)
    np.testing.assert_allclose(kicks, np.random.default_rng(0).standard_normal(kicks.shape))

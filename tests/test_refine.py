"""Refinement on free runs, against known equations and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from fieldfit.numerics import energy, sensitivities
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.moments import Moments
from fieldfit.numerics.refine import Series, refine
from fieldfit.numerics.solve import solve
from fieldfit.numerics.terms import monomials, term_values


def expansion(variables, degree, *equations):
    terms = monomials(variables, degree)
    coefficients = np.array([[row.get(term, 0.0) for term in terms] for row in equations])
    return Expansion(terms, coefficients, np.zeros(variables))


# A mean-field oscillator, and a Duffing-like map with two delays and an input.
FLOW = expansion(
    3,
    2,
    {(0,): 0.02, (1,): -0.2, (0, 2): -0.02},
    {(0,): 0.2, (1,): 0.02, (1, 2): -0.02},
    {(2,): -0.04, (0, 0): 0.02, (1, 1): 0.02},
)
MAP = expansion(3, 3, {(0,): 1.5, (1,): -0.85, (2,): 0.25, (0, 0, 0): -0.02})


def flow_record(steps=600):
    run = solve_ivp(
        lambda t, s: FLOW(s), (0, steps), [0.1, 0, 0], t_eval=range(steps), rtol=1e-10, atol=1e-12
    )
    return Series(run.y.T, np.zeros((steps, 0)), np.arange(steps) > 0)


def map_record(steps, noise):
    rng = np.random.default_rng(0)
    forcing, states = rng.standard_normal((steps, 1)), np.zeros((steps, 1))
    for k in range(2, steps):
        x, before = states[k - 1], states[k - 2]
        states[k] = 1.5 * x - 0.85 * before + 0.25 * forcing[k] - 0.02 * x**3
    states += noise * rng.standard_normal(states.shape)
    return Series(states, forcing, np.arange(steps) > 1, memory=2)


def spoiled(model, share=0.1):
    factors = 1 + share * np.random.default_rng(1).standard_normal(model.coefficients.shape)
    return replace(model, coefficients=model.coefficients * factors)


@pytest.mark.parametrize(("model", "flow", "tolerance"), [(FLOW, True, 1e-2), (MAP, False, 1e-6)])
def test_sensitivities_match_finite_differences(model, flow, tolerance):
    rng, size = np.random.default_rng(0), len(model.coefficients)
    starts = 0.5 * rng.standard_normal((2, 3 if flow else 2))
    forcing = rng.standard_normal((2, 30, 0 if flow else 1))
    runs = sensitivities.run_windows(model, flow, starts, forcing)
    linear = sensitivities.linearise(model, flow, starts, forcing, runs)
    change, shift = rng.standard_normal(model.coefficients.shape), rng.standard_normal(starts.shape)

    def slope(change, shift, h=1e-6):
        up, down = (
            sensitivities.run_windows(
                replace(model, coefficients=model.coefficients + e * change),
                flow,
                starts + e * shift,
                forcing,
            )
            for e in (h, -h)
        )
        return (up - down) / (2 * h)

    by_start = sensitivities.start_sensitivities(linear.transition) @ shift[:, None, :, None]
    np.testing.assert_allclose(by_start[..., 0], slope(0, shift), atol=1e-4)
    probe = rng.standard_normal((2, 30, size, 1))
    expected = np.sum(probe[..., 0] * slope(change, 0))
    found = change.ravel() @ sensitivities.pull_back(linear, probe)[:, 0]
    assert found == pytest.approx(expected, rel=tolerance)


def test_a_flow_returns_to_its_equations_and_zeros_stay():
    found = refine(spoiled(FLOW), flow_record(), (10, 40, 150))
    np.testing.assert_allclose(found.coefficients, FLOW.coefficients, atol=1e-5)
    assert np.array_equal(found.coefficients == 0, FLOW.coefficients == 0)


def test_a_map_loses_the_bias_that_noisy_delays_give_least_squares():
    record = map_record(16000, noise=0.15)
    states = record.states
    vectors = np.hstack([states[1:-1], states[:-2], record.forcing[2:]])
    first = replace(MAP, coefficients=solve(Moments.of(MAP.terms, vectors, states[2:])))
    found = refine(first, record, (20, 200), ridge=1e-2)
    before, after = (np.abs(m.coefficients - MAP.coefficients).max() for m in (first, found))
    assert after < 0.02 < before / 5


def test_unusable_samples_have_no_say():
    record = flow_record()
    usable = record.usable & (np.abs(np.arange(600) - 300) > 50)
    ruined = record.states.copy()
    ruined[255:345] = 7.0
    clean, dirty = (
        refine(spoiled(FLOW), replace(record, states=states, usable=usable), (10, 40))
        for states in (record.states, ruined)
    )
    np.testing.assert_array_equal(clean.coefficients, dirty.coefficients)


def test_a_strong_ridge_holds_the_coefficients():
    first = spoiled(FLOW)
    found = refine(first, flow_record(), (10,), ridge=1e10)
    np.testing.assert_allclose(found.coefficients, first.coefficients, atol=1e-6)


def test_runs_that_diverge_are_no_obstacle():
    first = replace(FLOW, coefficients=FLOW.coefficients.copy())
    first.coefficients[2, FLOW.terms.index((2, 2))] = 0.15
    record = flow_record()
    lost = sensitivities.run_windows(first, True, record.states[::50], np.zeros((12, 15, 0)))
    assert 0 < np.isnan(lost[:, -1, 0]).sum() < 12
    found = refine(first, record, (15, 40, 150))
    np.testing.assert_allclose(found.coefficients, FLOW.coefficients, atol=1e-3)


def test_a_conserving_basis_keeps_the_energy():
    record, terms = flow_record(), FLOW.terms
    first = replace(FLOW, coefficients=energy.conserving_part(terms, spoiled(FLOW).coefficients))
    basis = energy.conserving_basis(terms, np.ones(FLOW.coefficients.shape, bool))
    found = refine(first, record, (10, 40), free=basis, jitter=0.01, fit_starts=False)
    points = np.random.default_rng(0).standard_normal((50, 3))
    quadratic = term_values(terms, points)[:, 4:] @ found.coefficients[:, 4:].T
    np.testing.assert_allclose(np.sum(quadratic * points, axis=1), 0, atol=1e-13)
    assert basis.shape == (30, 20)


def test_the_conserving_solve_is_least_squares_within_the_basis():
    rng, terms = np.random.default_rng(0), monomials(4, 2)
    vectors, targets = rng.standard_normal((80, 4)), rng.standard_normal((80, 3))
    moments = Moments.of(terms, vectors, targets)
    found = energy.solve_conserving(terms, moments, np.zeros(15), solve(moments))
    basis = energy.conserving_basis(terms, np.ones((3, 15), bool)).toarray()
    design = np.kron(np.eye(3), term_values(terms, vectors)) @ basis
    expected = basis @ np.linalg.lstsq(design, targets.T.ravel())[0]
    np.testing.assert_allclose(found.ravel(), expected, atol=1e-8)

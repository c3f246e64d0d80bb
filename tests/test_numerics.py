import numpy as np
import pytest
from scipy.integrate import solve_ivp

from fieldfit import DivergenceError
from fieldfit.methods.flow import Flow
from fieldfit.numerics.compiled import interpreting
from fieldfit.numerics.ensemble import Noise
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.moments import FoldMoments, Moments
from fieldfit.numerics.solve import solve
from fieldfit.numerics.terms import monomials


def design(terms, vectors):
    return np.column_stack([vectors[:, list(term)].prod(axis=1) for term in terms])


def flow(rows, variables, variance=0.0):
    """A flow from one {term: coefficient} for each equation."""
    terms = monomials(variables, 2)
    table = np.array([[row.get(term, 0.0) for term in terms] for row in rows])
    noise = Noise(variance * np.eye(len(rows))[None])
    return Flow(Expansion(terms, table, np.zeros(variables)), noise)


def run(dynamics, start, steps, members=0, seed=0, **options):
    drive = np.zeros((1, steps, 0)), np.zeros((1, steps))
    rng = np.random.default_rng(seed)
    return dynamics.run(np.array([start], float), *drive, members, rng, **options)[0]


def lorenz(dt, variance=0.0):
    rows = [{(0,): -10, (1,): 10}, {(0,): 28, (1,): -1, (0, 2): -1}, {(2,): -8 / 3, (0, 1): 1}]
    return flow([{term: dt * c for term, c in row.items()} for row in rows], 3, variance)


@pytest.mark.parametrize(("variables", "degree"), [(1, 2), (4, 1), (5, 2), (3, 3), (2, 4), (2, 5)])
def test_moments_equal_the_plain_products(variables, degree):
    rng = np.random.default_rng(0)
    vectors, targets = rng.normal(size=(700, variables)), rng.normal(size=(700, 2))
    for terms in (monomials(variables, degree), monomials(variables, degree)[1::2]):
        matrix = np.hstack([design(terms, vectors), targets])
        moments = Moments.of(terms, vectors, targets)
        np.testing.assert_allclose(moments.gram, matrix.T @ matrix, rtol=1e-10, atol=1e-8)
        np.testing.assert_allclose(moments.root.T @ moments.root, moments.gram, 1e-10, 1e-8)


def test_fold_moments_leave_out_one_block():
    rng = np.random.default_rng(1)
    vectors, targets, block = (
        rng.normal(size=(90, 3)),
        rng.normal(size=(90, 1)),
        np.arange(90) // 30,
    )
    folds, kept = FoldMoments(monomials(3, 2), vectors, targets, block), block != 1
    expected = np.linalg.lstsq(design(monomials(3, 2), vectors[kept]), targets[kept])[0]
    np.testing.assert_allclose(solve(folds.without(1)), expected.T, atol=1e-12)


def test_the_solver_keeps_digits_that_the_normal_equations_lose():
    vectors, terms = np.linspace(1, 2, 5000)[:, None], monomials(1, 7)
    matrix, truth = design(terms, vectors), np.arange(1.0, 9)
    targets = (matrix @ truth)[:, None]
    assert np.abs(np.linalg.solve(matrix.T @ matrix, matrix.T @ targets).T - truth).max() > 1e-2
    halves = FoldMoments(terms, vectors, targets, np.arange(5000) // 2500)
    np.testing.assert_allclose(solve(halves.without(None))[0], truth, atol=1e-5)


def test_ridge_shrinks_toward_the_prior():
    rng = np.random.default_rng(2)
    vectors, targets, prior = rng.normal(size=(40, 3)), rng.normal(size=(40, 2)), np.ones((2, 3))
    ridge = np.array([0.0, 0.5, 2.0])
    expected = np.linalg.solve(
        vectors.T @ vectors / 40 + np.diag(ridge), vectors.T @ targets / 40 + (prior * ridge).T
    )
    found = solve(Moments.of(monomials(3, 1, 1), vectors, targets), ridge, prior)
    np.testing.assert_allclose(found, expected.T, atol=1e-12)


def test_an_expansion_keeps_its_values_about_any_origin_and_has_the_right_jacobian():
    rng = np.random.default_rng(3)
    terms, origin, points = monomials(3, 3), rng.normal(size=3), rng.normal(size=(5, 3))
    expansion = Expansion(terms, rng.normal(size=(2, len(terms))), origin)
    values = design(terms, points - origin) @ expansion.coefficients.T
    np.testing.assert_allclose(expansion(points), values)
    np.testing.assert_allclose(expansion.about(np.ones(3))(points), values)
    slopes = [(expansion(points + h) - expansion(points - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(expansion.jacobian(points), np.stack(slopes, -1), atol=1e-6)


@pytest.mark.parametrize("dt", [0.002, 0.25])
def test_the_integrator_agrees_with_scipy_whatever_the_sampling(dt):
    def tendency(t, s):
        return [10 * (s[1] - s[0]), 28 * s[0] - s[1] - s[0] * s[2], s[0] * s[1] - 8 / 3 * s[2]]

    times = np.linspace(0, 2, round(2 / dt) + 1)[1:]
    truth = solve_ivp(tendency, (0, 2), [1, 2, 20], "DOP853", times, rtol=1e-13, atol=1e-13).y.T
    errors = [
        np.abs(run(lorenz(dt), [1, 2, 20], len(times), tolerance=tolerance)[:, 0] - truth).max()
        for tolerance in (1e-6, 1e-10)
    ]
    assert errors[0] < 2e-4
    assert errors[1] < errors[0] / 100


@pytest.mark.parametrize("members", [0, 1])
def test_one_step_is_of_fifth_order_at_least(members):
    def error(h):
        # The large term of an input that stays at 0 keeps the sums in double precision.
        decay = flow([{(0, 0): -h, (1,): 1e9}], 2)
        drive = np.zeros((1, 1, 1)), np.zeros((1, 1))
        return abs(decay.run(np.array([[1.0, 0]]), *drive, members, None, 1.0).item() - 1 / (1 + h))

    assert np.log2(error(0.04) / error(0.02)) > 5.5


def test_an_input_holds_from_its_sample_to_the_next():
    inputs = np.array([1.0, 1.0, -2.0, 0.5, 0.5, 0.5])
    state, expected = 0.0, []
    for held in inputs[:-1]:
        state = held + (state - held) * np.exp(-0.3)
        expected.append(state)
    lag = flow([{(0,): -0.3, (1,): 0.3}], 2)
    found = lag.run(np.array([[0.0, inputs[0]]]), inputs[None, 1:, None], np.zeros((1, 5)))
    np.testing.assert_allclose(found.ravel(), expected, atol=1e-7)


@pytest.mark.parametrize("members", [0, 70])
def test_a_blow_up_is_reported_at_its_time(members):
    # ds/dt = 0.095 s² from 1 reaches infinity at t = 10.53.
    with pytest.raises(DivergenceError) as caught:
        run(flow([{(0, 0): 0.095}], 1, 1e-12), [1], 20, members)
    assert caught.value.step == 11


def test_an_ensemble_has_the_variance_of_its_process():
    members = run(flow([{(0,): -0.1}], 1, 0.04), [0], 60, members=5000)[-1]
    assert members.var() == pytest.approx(0.04 / (1 - np.exp(-0.2)), rel=0.06)


def test_an_ensemble_is_the_same_on_any_number_of_threads(monkeypatch):
    found = []
    for threads in ("1", "3"):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        found.append(run(lorenz(0.01, 1e-3), [1, 2, 20], 50, members=200))
    np.testing.assert_array_equal(*found)
    assert len(np.unique(found[0][-1, :, 0])) == 200


def test_an_interpreted_kernel_agrees_with_the_compiled_one():
    with interpreting():
        plain = run(lorenz(0.01, 1e-3), [1, 2, 20], 10, members=2)
    np.testing.assert_allclose(plain, run(lorenz(0.01, 1e-3), [1, 2, 20], 10, members=2), 1e-12)


@pytest.mark.parametrize("cancelling", [False, True])
@pytest.mark.parametrize(("size", "members"), [(5, 64), (7, 100), (13, 37)])
def test_members_without_noise_follow_the_single_run(size, members, cancelling):
    rng, terms = np.random.default_rng(size), monomials(size, 2)
    # Large coefficients that cancel keep the sums in double precision; small ones allow single.
    table = 0.003 * rng.normal(size=(size, len(terms)))
    table[0, [1, 2]] += (50, -50) if cancelling else (0, 0)
    table[1] = table[0]
    dynamics = Flow(Expansion(terms, table, np.zeros(size)), Noise(np.zeros((1, size, size))))
    start = np.r_[0.5, 0.5, rng.normal(size=size - 2)]
    expected = np.broadcast_to(run(dynamics, start, 10), (10, members, size))
    np.testing.assert_allclose(run(dynamics, start, 10, members), expected, atol=1e-5)

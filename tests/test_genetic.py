from dataclasses import replace

import numpy as np
import pytest

from fieldfit.errors import DataError
from fieldfit.numerics.genetic import Genetic, evolve, evolve_quadratic
from fieldfit.systems import lorenz63


def sphere(genes):
    return (genes**2).sum(axis=1)


def generations(settings, genes=5):
    """Every population that the cost function is shown."""
    seen = []

    def cost(chromosomes):
        seen.append(chromosomes)
        return sphere(chromosomes)

    evolve(cost, -np.ones(genes), np.ones(genes), settings)
    return seen


def ranked(chromosomes):
    return chromosomes[sphere(chromosomes).argsort()]


def test_finds_the_global_minimum_among_many_local_ones():
    def rastrigin(genes):
        return ((genes - 1) ** 2 + 10 - 10 * np.cos(2 * np.pi * genes)).sum(axis=1)

    found = evolve(rastrigin, [-5] * 6, [5] * 6)
    np.testing.assert_allclose(found.best, 1, atol=0.05)  # The other minima are 1 apart.
    assert found.cost == found.history[-1] == rastrigin(found.best[None])[0]
    assert len(found.history) == 601
    assert (np.diff(found.history) <= 0).all()


def test_the_seed_decides_the_result():
    runs = [evolve(sphere, [-1, -1], [1, 1], Genetic(generations=3, seed=s)) for s in (0, 0, 1)]
    assert runs[0].cost == runs[1].cost != runs[2].cost


def test_bounds_hold_and_nan_is_the_worst_cost():
    def cost(genes):
        assert (genes >= [1, 2, -9]).all() and (genes <= [3, 2, -4]).all()
        return np.where(genes[:, 0] < 2, np.nan, sphere(genes))

    found = evolve(cost, [1, 2, -9], [3, 2, -4], Genetic(7, 7, generations=3000))
    np.testing.assert_allclose(found.best, [2, 2, -4], atol=0.01)


def test_mating_follows_rank_and_conserves_the_parents_genes():
    keep, pairs = 4, 5000
    size = keep + 2 * pairs
    before, after = generations(Genetic(size, size, keep, mutation_rate=0, generations=1))
    survivors = ranked(before)[:keep]
    np.testing.assert_array_equal(after[:keep], survivors)

    first, second = after[keep : keep + pairs], after[keep + pairs :]
    sums = (survivors[:, None] + survivors).reshape(-1, 5)
    misfit = np.abs((first + second)[:, None] - sums).max(axis=2)
    assert misfit.min(axis=1).max() < 1e-12
    mother, father = np.divmod(misfit.argmin(axis=1), keep)
    shares = np.bincount([*mother, *father]) / (2 * pairs)
    np.testing.assert_allclose(shares, [0.4, 0.3, 0.2, 0.1], atol=0.015)

    # Each child of two parents has one blended gene, with one parent's genes on each side of it.
    mixed = mother != father
    a, b, child = survivors[mother[mixed]], survivors[father[mixed]], first[mixed]
    share = (child - a) / (b - a)
    blended = (share > 0) & (share < 1)
    assert (blended.sum(axis=1) == 1).all()
    np.testing.assert_allclose(blended.mean(axis=0), 0.2, atol=0.03)
    steps = np.diff(share, axis=1)
    assert ((steps >= 0).all(axis=1) | (steps <= 0).all(axis=1)).all()


@pytest.mark.parametrize(("mutation", "expected"), [("gene", 0.3), ("chromosome", 0.3 / 5)])
def test_mutation_has_its_rate_and_spares_the_best(mutation, expected):
    seen = generations(Genetic(100, 100, 50, 0.3, mutation, generations=300))
    changed = np.array([ranked(seen[k])[:50] != seen[k + 1][:50] for k in range(300)])
    assert not changed[:, 0].any()
    np.testing.assert_allclose(changed[:, 1:].mean(axis=(0, 1)), expected, rtol=0.12)


def moments(terms, outputs):
    n = len(terms)
    return terms.T @ terms / n, outputs.T @ terms / n, (outputs**2).mean(axis=0)


@pytest.mark.parametrize("whiten", [True, False])
def test_quadratic_cost_reaches_least_squares_with_repeated_and_empty_terms(whiten):
    rng = np.random.default_rng(0)
    terms = rng.normal(size=(200, 3)) @ [[1, 50, 0], [0, 100, 0], [0, 0, 0.1]]
    terms = np.column_stack([terms, terms[:, 0], np.zeros(200)])
    outputs = terms[:, :3] @ [[1, -2], [0.01, 0.02], [5, 0]] + 0.1 * rng.normal(size=(200, 2))
    found, history = evolve_quadratic(*moments(terms, outputs), Genetic(whiten=whiten))
    error = ((outputs - terms @ found.T) ** 2).mean(axis=0).sum()
    least = ((outputs - terms @ np.linalg.lstsq(terms, outputs)[0]) ** 2).mean(axis=0).sum()
    assert history[-1] == pytest.approx(error)
    assert error - least < 1e-4 * outputs.var(axis=0).sum()
    np.testing.assert_allclose(found[:, -1], 0, atol=1e-12)


def test_defaults_recover_the_lorenz_attractor():
    data = lorenz63().to_dataarray().values.T
    states = (data - data.mean(axis=0)) / data.std(axis=0)
    tendency = (8 * (states[3:-1] - states[1:-3]) - (states[4:] - states[:-4])) / 0.12
    i, j = np.triu_indices(3)

    def terms(s):
        return np.column_stack([np.ones(len(s)), s, s[:, i] * s[:, j]])

    linear, quadratic = np.hsplit(terms(states[2:-2]), [4])
    through, direct = (np.linalg.lstsq(linear, side)[0] for side in (quadratic, tendency))
    left = moments(quadratic - linear @ through, tendency - linear @ direct)
    found = [evolve_quadratic(*left, Genetic(seed=seed))[0] for seed in range(10)]
    models = np.array([np.hstack([direct.T - c @ through.T, c]) for c in found])

    def slope(s):
        return np.einsum("nij,nj->ni", models, terms(s))

    run = [np.tile(states[-1], (10, 1))]
    for _ in range(12_000):
        run.append(run[-1] + 0.01 * slope(run[-1] + 0.005 * slope(run[-1])))
    run = np.array(run[2000:]) * data.std(axis=0) + data.mean(axis=0)
    np.testing.assert_allclose(run.std(axis=0) / data.std(axis=0), 1, atol=0.1)
    assert (np.abs((run[..., 0] > 0).mean(axis=0) - 0.5) < 0.3).all()

    history = evolve_quadratic(*left, Genetic.paper())[1]
    assert len(history) == 201
    assert history[-1] < history[0]


@pytest.mark.parametrize(
    "wrong",
    [
        {"population": 2},
        {"initial_population": 50},
        {"keep": 100},
        {"keep": 1},
        {"mutation_rate": 30},
        {"mutation": "genes"},
        {"generations": 2.5},
        {"whiten": "no"},
        {"seed": -1},
    ],
)
def test_wrong_settings_are_named(wrong):
    with pytest.raises(DataError, match=f"^{next(iter(wrong))} is"):
        replace(Genetic.paper(), **wrong)


@pytest.mark.parametrize(
    ("cost", "lower", "upper", "message"),
    [
        (sphere, [0, 2], [1, 1], "Gene 1 has bounds 2 and 1"),
        (sphere, [0], [np.inf], "Gene 0"),
        (sphere, [0, 0], [1], "shapes"),
        (sphere, [0] * 1001, [1] * 1001, "1001 genes"),
        (np.sum, [0], [1], "one number for each row"),
        (lambda genes: genes[:, 0] * np.nan, [0], [1], "NaN"),
    ],
)
def test_wrong_problems_are_refused(cost, lower, upper, message):
    with pytest.raises(DataError, match=message):
        evolve(cost, lower, upper)


def test_defaults_converge_with_many_genes():
    t3 = np.random.default_rng(0).normal(size=(5, 15))
    _, history = evolve_quadratic(np.eye(15), t3, (t3**2).sum(axis=1))
    assert history[-1] < 2e-5 * (t3**2).sum()

"""Haupt's continuous genetic algorithm, vectorised over the population."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fieldfit.errors import DataError

Cost = Callable[[np.ndarray], np.ndarray]

GENERATIONS_PER_GENE = 100
# A default run's time grows as the square of the number of genes: some 20 seconds at this many.
MOST_GENES = 1000
# Random choices are drawn for as many generations at once as hold about this many genes.
BLOCK = 2**17


@dataclass(frozen=True)
class Genetic:
    """Settings of the genetic algorithm.

    Parameters
    ----------
    initial_population
        The number of random chromosomes to begin with.
    population
        The number of chromosomes in each later generation.
    keep
        How many of the best survive and mate. By default, half of the population.
    mutation_rate
        The chance of a mutation, which replaces a gene by a random value within its bounds.
    mutation
        Whether that chance applies to each "gene", or to each "chromosome", for one of its genes.
    generations
        The number of generations. By default, 100 for each gene.
    whiten
        Whether a quadratic cost is searched along uncorrelated directions. Crossover and mutation
        move one gene at a time, so they crawl along the valleys that correlated terms make.
    seed
        The seed of the random numbers.
    """

    initial_population: int = 500
    population: int = 100
    keep: int | None = None
    mutation_rate: float = 0.5
    mutation: Literal["gene", "chromosome"] = "chromosome"
    generations: int | None = None
    whiten: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        self._check_count("population", 3)
        self._check_count("initial_population", self.population)
        self._check_count("seed", 0)
        if self.keep is not None:
            self._check_count("keep", 2, self.population - 1)
        if self.generations is not None:
            self._check_count("generations", 0)
        if not isinstance(self.mutation_rate, int | float) or not 0 <= self.mutation_rate <= 1:
            raise DataError(f"mutation_rate is {self.mutation_rate!r}. Give a chance from 0 to 1.")
        if self.mutation not in ("gene", "chromosome"):
            raise DataError(f'mutation is {self.mutation!r}. Give "gene" or "chromosome".')
        if self.whiten not in (True, False):
            raise DataError(f"whiten is {self.whiten!r}. Give True or False.")

    def _check_count(self, name: str, least: int, most: float = np.inf) -> None:
        value = getattr(self, name)
        if not isinstance(value, int | np.integer) or not least <= value <= most:
            span = f"of at least {least}" if most == np.inf else f"from {least} to {most}"
            raise DataError(f"{name} is {value!r}. Give a whole number {span}.")

    @classmethod
    def paper(cls, seed: int = 0) -> "Genetic":
        """Haupt's settings for the Lorenz system, with her mutation rate read as a gene's."""
        return cls(500, 100, 50, 0.3, "gene", generations=200, whiten=False, seed=seed)

    def resolved(self, genes: int) -> "Genetic":
        """These settings, with those left out chosen for the given number of genes."""
        if self.generations is None and genes > MOST_GENES:
            raise DataError(
                f"There are {genes} genes, and the default settings take at most {MOST_GENES}. "
                "Use fewer modes or least squares, or set the number of generations."
            )
        generations = GENERATIONS_PER_GENE * genes if self.generations is None else self.generations
        return replace(self, keep=self.keep or (self.population + 1) // 2, generations=generations)


class Evolution(NamedTuple):
    """The best chromosome (genes,), its cost, and the lowest cost (generations + 1,) over time."""

    best: np.ndarray
    cost: float
    history: np.ndarray


def evolve(
    cost: Cost, lower: ArrayLike, upper: ArrayLike, settings: Genetic | None = None
) -> Evolution:
    """Search a box for the chromosome of lowest cost.

    Parameters
    ----------
    cost
        Maps chromosomes (population, genes), which it may not change, to their costs
        (population,). NaN counts as the worst cost.
    lower, upper : (genes,)
        The bounds of each gene.
    settings
        By default, `Genetic()`.
    """
    low, high = np.asarray(lower, dtype=float), np.asarray(upper, dtype=float)
    if low.ndim != 1 or low.shape != high.shape or not low.size:
        raise DataError(f"The bounds have shapes {low.shape} and {high.shape}. Give two (genes,).")
    for gene in np.flatnonzero(~(np.isfinite(low) & np.isfinite(high) & (low <= high))):
        raise DataError(
            f"Gene {gene} has bounds {low[gene]:g} and {high[gene]:g}. "
            "Give finite bounds, the lower one first."
        )
    settings = (settings or Genetic()).resolved(len(low))
    random = np.random.default_rng(settings.seed)

    chromosomes = random.uniform(low, high, (settings.initial_population, len(low)))
    chromosomes.flags.writeable = False
    costs = np.asarray(cost(chromosomes))
    if costs.shape != (len(chromosomes),):
        raise DataError(
            f"The cost of {len(chromosomes)} chromosomes has shape {costs.shape}. "
            "Return one number for each row."
        )
    ranking = costs.argsort()
    history = [costs[ranking[0]]]

    for parents, swapped, cuts, blend, sites, mutants in _draws(settings, low, high, random):
        heads, tails = chromosomes.take(ranking.take(parents), axis=0)
        # Eq. 14: the gene at the cut is a blend. Eq. 15: the genes after it are the mate's.
        at_cut = heads.take(cuts)
        at_cut -= blend * (at_cut - tails.take(cuts))
        chromosomes = np.where(swapped, tails, heads)
        flat = chromosomes.ravel()
        flat[cuts] = at_cut
        flat[sites] = mutants
        chromosomes.flags.writeable = False
        costs = np.asarray(cost(chromosomes))
        ranking = costs.argsort()
        history.append(costs[ranking[0]])

    if np.isnan(history[-1]):
        raise DataError("The cost was NaN for every chromosome. Give bounds where it is defined.")
    return Evolution(chromosomes[ranking[0]].copy(), float(history[-1]), np.array(history))


def _draws(
    settings: Genetic, low: np.ndarray, high: np.ndarray, random: np.random.Generator
) -> Iterator[tuple[np.ndarray, ...]]:
    """Each generation's random choices. They depend on ranks alone, so can be made ahead.

    They are: both parents' ranks (2, population), a survivor being both of its own; which genes
    come from the second; the children's cuts and blends; and the mutations' sites and values.
    Cuts and sites index the flattened population.
    """
    assert settings.keep is not None and settings.generations is not None
    size, keep, genes = settings.population, settings.keep, len(low)
    children = size - keep
    pairs = (children + 1) // 2
    # Eq. 11: of `keep` survivors, the nth holds keep - n + 1 tickets.
    tickets = np.repeat(np.arange(keep), np.arange(keep, 0, -1))
    chances = genes if settings.mutation == "gene" else 1
    block = max(1, BLOCK // (size * genes))

    for done in range(0, settings.generations, block):
        ranks = tickets[random.integers(len(tickets), size=(block, 2, pairs))]
        parents = np.empty((block, 2, size), np.intp)
        parents[..., :keep] = np.arange(keep)
        parents[..., keep:] = np.concatenate([ranks, ranks[:, ::-1]], axis=2)[..., :children]
        # For a cut at the last gene the paper swaps the genes before it: the same two children.
        cut = np.tile(random.integers(genes, size=(block, pairs)), 2)[:, :children]
        blend = np.tile(random.random((block, pairs)), 2)[:, :children]
        swapped = np.zeros((block, size, genes), bool)
        swapped[:, keep:] = np.arange(genes) > cut[..., None]
        cuts = cut + genes * np.arange(keep, size)

        hit = random.random((block, size * chances)) < settings.mutation_rate
        hit[:, :chances] = False  # The best chromosome is never mutated.
        sites = np.flatnonzero(hit) % (size * chances)
        if settings.mutation == "chromosome":
            sites = sites * genes + random.integers(genes, size=len(sites))
        gene = sites % genes
        mutants = low[gene] + (high - low)[gene] * random.random(len(sites))
        ends = [0, *hit.sum(axis=1).cumsum().tolist()]
        for k in range(min(block, settings.generations - done)):
            own = slice(ends[k], ends[k + 1])
            yield parents[k], swapped[k], cuts[k], blend[k], sites[own], mutants[own]


def evolve_quadratic(
    t4: np.ndarray, t3: np.ndarray, variance: np.ndarray, settings: Genetic | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise a mean squared error given by moments: the sum of `c' t4 c - 2 c' t3 + variance`.

    A least-squares fit never varies more than what it fits: `c' t4 c <= variance`. The genes'
    bounds are the smallest box around that ellipsoid, so they hold the optimum and owe nothing
    to `t3`.

    Parameters
    ----------
    t4 : (terms, terms)
        The terms' second moments. A term with under 1e-12 of the largest counts as absent.
    t3 : (outputs, terms)
        The moments of each output with the terms.
    variance : (outputs,)
        The outputs' mean squares.
    settings
        By default, `Genetic()`.

    Returns
    -------
    coefficients : (outputs, terms)
    history : (generations + 1,)
        The lowest cost in each generation.
    """
    settings = (settings or Genetic()).resolved(t3.size)
    if not all(np.isfinite(moment).all() for moment in (t4, t3, variance)):
        raise DataError("The moments are not all finite. Rescale the data, or remove its gaps.")
    total = variance.sum()
    squares = np.diag(t4)
    present = squares > 1e-12 * squares.max(initial=0)
    if not present.any():
        return np.zeros(t3.shape), np.array([total])
    spread = np.sqrt(np.where(present, squares, np.inf))
    values, vectors = np.linalg.eigh(t4 / np.outer(spread, spread))
    determined = values > 1e-12 * values[-1]
    whitening = vectors[:, determined] / np.sqrt(values[determined]) / spread[:, None]

    basis = whitening if settings.whiten else np.eye(len(t4))
    reach = np.ones(basis.shape[1]) if settings.whiten else np.linalg.norm(whitening, axis=1)
    bounds = np.outer(np.sqrt(np.maximum(variance, 0)), reach).ravel()
    slope = 2 * (t3 @ basis).ravel()

    def cost(genes: np.ndarray) -> np.ndarray:
        # Whitened, t4 is the identity.
        weighted = genes if settings.whiten else genes.reshape(-1, len(t4)).dot(t4)
        return np.vecdot(weighted.reshape(genes.shape), genes) - genes.dot(slope) + total

    found = evolve(cost, -bounds, bounds, settings)
    return found.best.reshape(len(t3), -1) @ basis.T, found.history

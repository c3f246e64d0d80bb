"""The machine's limits, the seasonal hindcast, the genetic algorithm, and each other feature."""

from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr
from speed_fields import METHOD, field
from timing import best_time, by_size, heading, named, row

import fieldfit as ff
from fieldfit.numerics.genetic import evolve
from fieldfit.numerics.moments import Moments
from fieldfit.numerics.terms import monomials
from fieldfit.numerics.threads import parallel_map


def limits():
    """Our time beside the least that the same arithmetic or memory traffic could take."""
    from speed_dynamics import CLOSED_FORM, lorenz96

    square, large = np.ones((3000, 3000)), np.ones((8, 2**24))
    rate = 2 * 3000**3 / best_time(lambda: square @ square)
    bandwidth = large.nbytes / best_time(lambda: parallel_map(np.max, list(large)))
    heading(f"The machine: {rate / 1e9:.0f} GFLOP/s in matrix products, {bandwidth / 1e9:.0f} GB/s")
    product, memory = "its arithmetic at that rate", "reading the data once"
    for size in (10, 40):
        data, states = lorenz96(size)
        terms, columns = monomials(size, 2), np.asfortranarray(states)
        flops = 2 * len(states) * (len(monomials(size, 4)) + size * len(terms))
        ours = best_time(partial(Moments.of, terms, columns, columns))
        row(f"Quadratic moments, {size} variables", ours, product, flops / rate)
        run = partial(ff.fit(data, CLOSED_FORM).simulate, steps=200, members=1000, rng=0)
        flops = 2 * 200 * 1000 * 6 * size * len(terms)
        row(f"1,000 noisy runs, {size} variables", best_time(run), product, flops / rate)
    data = field(1500)
    ours = best_time(partial(ff.fit, data, METHOD))
    row("`Linear` on 1,500 × 180 × 360", ours, memory, data["sst"].nbytes / bandwidth)


def seasonal_hindcast():
    """On ten synthetic indices as long as ORAS5's; `climate.py` times the real ones."""
    from climate import xro_hindcast

    sst = ff.systems.ocean(46, rng=0)["sst"].sel(lat=slice(-20, 20)).stack(cell=["lat", "lon"])
    anomalies = (sst.groupby("time.month") - sst.groupby("time.month").mean()).dropna("cell")
    columns = anomalies.values[:, :: anomalies.sizes["cell"] // 10].T[:10]
    data = xr.Dataset({f"x{i}": ("time", c) for i, c in enumerate(columns)}, {"time": sst["time"]})
    train, starts = data.isel(time=slice(312)), data.isel(time=slice(312, 540))

    def hindcast():
        model = ff.fit(train, ff.Autoregressive(False, 1, 1, 1))
        return model.forecast(data, 12, starts=starts["time"], members=100, rng=0)

    heading("A seasonal model of 10 indices: fit, and 228 hindcasts of 100 members")
    row(
        "One harmonic",
        best_time(hindcast),
        "XRO",
        best_time(partial(xro_hindcast, train, starts, 100)),
    )


def genetic(generations=500):
    import pygad

    factor = np.random.default_rng(0).normal(size=(18, 18))
    bounds = -np.ones(18), np.ones(18)

    def cost(population):
        return np.sum(((population - 0.3) @ factor) ** 2, axis=1)

    def peer():
        pygad.GA(
            num_generations=generations,
            sol_per_pop=100,
            num_parents_mating=50,
            keep_elitism=50,
            num_genes=18,
            fitness_func=lambda _, population, __: -cost(population),
            fitness_batch_size=100,
            parent_selection_type="rank",
            mutation_num_genes=1,
            mutation_by_replacement=True,
            init_range_low=-1,
            init_range_high=1,
            suppress_warnings=True,
        ).run()

    heading(f"The genetic algorithm: 18 genes, 100 chromosomes, {generations} generations")
    ours = best_time(partial(evolve, cost, *bounds, ff.Genetic(generations=generations)))
    row("A quadratic cost", ours, "PyGAD, in batches", best_time(peer))


def features(folder):
    """Fits with their searches, and what is done with a model of a field."""
    folder = Path(folder)
    heading("Other features, through the library")
    for samples in (2000, 20_000):
        lorenz = ff.systems.lorenz63(samples, noise=0.05, rng=0)
        flow = ff.systems.kuramoto_sivashinsky(samples)
        rod = ff.systems.catalytic_rod(ff.systems.steps(samples, -1, 2, rng=0), start="ignited")
        for work, call in {
            "`Polynomial()`, noisy Lorenz": partial(ff.fit, lorenz, ff.Polynomial()),
            "`Polynomial(modes=8)`, a field": partial(ff.fit, flow, ff.Polynomial(modes=8)),
            "`Volterra()`, the rod": partial(ff.fit, rod, ff.Volterra(), inputs="u"),
            "`fit`, the rod": partial(ff.fit, rod, inputs="u"),
        }.items():
            row(f"{work}, {samples:,} samples", best_time(call, 2))
    for name, data in (("600 × 18 × 36", field(600, 18, 36)), ("600 × 180 × 360", field(600))):
        model = ff.fit(data, METHOD)
        for work, call in {
            "`fit`": partial(ff.fit, data),
            "`validate`, `Linear`": partial(ff.validate, data, METHOD, horizon=12),
            "`forecast`, 12 steps, 20 members": partial(model.forecast, data, 12, members=20),
            "`simulate`, 500 steps": partial(model.simulate, steps=500),
            "`save`": partial(model.save, folder / "model.nc"),
            "`load`": partial(ff.load, folder / "model.nc"),
            "`report`": partial(ff.report, model),
        }.items():
            row(f"{work}, {name}", best_time(call, 2))


def simulators():
    def work(samples):
        s, signal = ff.systems, partial(ff.systems.steps, samples, rng=0)
        return named(
            *(partial(make, samples) for make in (s.lorenz63, s.kuramoto_sivashinsky, s.multisine)),
            partial(s.lorenz96, 20, samples),
            partial(s.ocean, samples // 12),
            partial(s.catalytic_rod, signal(-1, 2)),
            partial(s.wafer, signal(0.2, 0.8, channels=3)),
            partial(s.crystal, signal(1000, 1500, channels=3)),
        )

    by_size("Simulators", {f"{samples:,} samples": work(samples) for samples in (240, 2400)})

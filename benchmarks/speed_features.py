"""The machine's limits, the seasonal hindcast, the genetic algorithm, and each other feature."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from speed_fields import METHOD, field
from timing import best_time, heading, row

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
        flops = 2 * 200 * 1000 * 7 * size * len(terms)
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
    warnings.simplefilter("ignore", ff.ExtrapolationWarning)
    folder, d = Path(folder), ff.diagnostics
    heading("Other features, through the library")
    for rows in (2000, 1_000_000):
        path = folder / "table.csv"
        table = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, 3)), columns=list("xyz"))
        table.rename_axis("time").to_csv(path)
        ours, theirs = (best_time(partial(read, path)) for read in (ff.read, pd.read_csv))
        row(f"`read`, CSV of {rows:,} rows", ours, "`pandas.read_csv`", theirs)
    for samples in (2000, 20_000):
        lorenz = ff.systems.lorenz63(samples, noise=0.05, rng=0)
        flow = ff.systems.kuramoto_sivashinsky(samples)
        rod = ff.systems.catalytic_rod(ff.systems.steps(samples, -1, 2, rng=0), start="ignited")
        for work, call in {
            "`Polynomial()`, noisy Lorenz": partial(ff.fit, lorenz, ff.Polynomial()),
            "`Polynomial(modes=8)`, a field": partial(ff.fit, flow, ff.Polynomial(modes=8)),
            "`Volterra()`, the rod": partial(ff.fit, rod, ff.Volterra(), inputs="u"),
            "`fit`, the rod": partial(ff.fit, rod, inputs="u"),
            "`lyapunov_spectrum`": partial(d.lyapunov_spectrum, ff.fit(lorenz, ff.Polynomial())),
        }.items():
            row(f"{work}, {samples:,} samples", best_time(call, 2))
    for name, data in (("600 × 18 × 36", field(600, 18, 36)), ("600 × 180 × 360", field(600))):
        model, path = ff.fit(data, METHOD), folder / "out.nc"
        run = model.simulate(steps=600)
        for work, call in {
            "`fit`": partial(ff.fit, data),
            "`validate`, `Linear`": partial(ff.validate, data, METHOD, horizon=12),
            "`forecast`, 12 steps, 20 members": partial(model.forecast, data, 12, members=20),
            "`write`, 600 steps": partial(ff.write, run, path),
            "`save`": partial(model.save, folder / "model.nc"),
            "`load`": partial(ff.load, folder / "model.nc"),
            "`oscillation_patterns`": partial(d.oscillation_patterns, model),
            "`report`": partial(ff.report, model),
        }.items():
            row(f"{work}, {name}", best_time(call, 2))

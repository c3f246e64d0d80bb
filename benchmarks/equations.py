"""How often the default polynomial fit finds exactly the right terms of 34 chaotic systems.

Usage: python benchmarks/equations.py DATA_FOLDER [SEED ...]

The systems are published ones, as listed in dysts (W. Gilpin). Each is sampled 100 times a period
for ten periods, with Gaussian noise as a share of each variable's standard deviation.
"""

import itertools
import json
import sys
import time
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.integrate import solve_ivp

import fieldfit as ff

NOISE = (0.0, 0.01, 0.05, 0.1, 0.2)


def simulate(system: dict, periods: int = 10, rate: int = 100) -> xr.Dataset:
    """The system's run from its point on the attractor."""
    c, b, q = (np.array(system[name]) for name in "cBC")
    times = np.arange(periods * rate) * system["period"] / rate
    run = solve_ivp(
        lambda _, s: c + b @ s + q @ s @ s,
        (0, times[-1]),
        system["ic"],
        "DOP853",
        times,
        rtol=1e-11,
        atol=1e-12,
    )
    return xr.Dataset({f"x{i}": ("time", row) for i, row in enumerate(run.y)}, {"time": times})


def true_coefficients(system: dict) -> xr.DataArray:
    """The system's equations, laid out as `model.coefficients` is."""
    c, b, q = (np.array(system[name]) for name in "cBC")
    names = [f"x{i}" for i in range(len(c))]
    columns = {"1": c} | dict(zip(names, b.T, strict=True))
    for j, k in itertools.combinations_with_replacement(range(len(c)), 2):
        columns[f"x{j}*x{k}"] = q[:, j, k] * (1 if j == k else 2)
    table = np.column_stack(list(columns.values()))
    return xr.DataArray(table, {"state": names, "term": list(columns)})


def main(folder: Path, seeds: list[int]) -> None:
    """Print one line for each seed and level of noise."""
    systems = json.loads((folder / "flow" / "quadratic_systems.json").read_text())["systems"]
    runs = [simulate(system) for system in systems]
    print("| Seed | Noise | Right terms | Median error | CPU seconds a system | Missed |")
    print("| --- | --- | --- | --- | --- | --- |")
    for seed, noise in itertools.product(seeds, NOISE):
        rng, errors, missed, began = np.random.default_rng(seed), [], [], time.process_time()
        for system, run in zip(systems, runs, strict=True):
            data = run.copy()
            for name, values in run.items():
                data[name] = values + noise * float(values.std()) * rng.standard_normal(values.size)
            truth = true_coefficients(system)
            found = ff.fit(data, ff.Polynomial()).coefficients.reindex_like(truth, fill_value=0)
            errors.append(np.linalg.norm(found - truth) / np.linalg.norm(truth))
            if ((found != 0) != (truth != 0)).any():
                missed.append(system["name"])
        seconds = (time.process_time() - began) / len(systems)
        print(
            f"| {seed} | {noise:.0%} | {len(systems) - len(missed)} of {len(systems)} "
            f"| {np.median(errors):.2g} | {seconds:.2f} | {', '.join(missed)} |",
            flush=True,
        )


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), [int(seed) for seed in sys.argv[2:]] or [0])

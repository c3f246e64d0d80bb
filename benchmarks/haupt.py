"""Haupt's Lorenz experiment: 2,000 steps of 0.01, and each model's long run.

python benchmarks/haupt.py
"""

from dataclasses import replace

import numpy as np

import fieldfit as ff

SEEDS = range(10)


def finds_attractor(model, spread):
    """Whether a long run keeps changing lobes, with each standard deviation within 10%."""
    try:
        run = model.simulate(steps=40_000).isel(time=slice(20_000, None))
    except ff.DivergenceError:
        return False
    changes = np.count_nonzero(np.diff(run["x"].values > 0))
    return changes > 20 and bool((abs(run.std() / spread - 1) < 0.1).to_dataarray().all())


def main():
    data, spread = ff.systems.lorenz63(2000), ff.systems.lorenz63(50_000).std()
    default = ff.fit(data, ff.Polynomial())
    print(default.equations())
    print("Lyapunov exponents:", ff.diagnostics.lyapunov_spectrum(default)["exponent"].values)
    print("Linear:", ff.diagnostics.stability(ff.fit(data, ff.Linear(modes=False, lag=1))))
    for name, settings in (
        ("our defaults", ff.Genetic()),
        ("the paper's settings", ff.Genetic.paper()),
        ("the paper's settings, whitened", replace(ff.Genetic.paper(), whiten=True)),
    ):
        solvers = (replace(settings, seed=seed) for seed in SEEDS)
        found = [finds_attractor(ff.fit(data, ff.Polynomial(solver=s)), spread) for s in solvers]
        print(f"Genetic algorithm, {name}: the attractor in {sum(found)} of {len(found)} seeds")


if __name__ == "__main__":
    main()

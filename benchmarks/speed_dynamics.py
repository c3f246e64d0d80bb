"""Quadratic fits, free runs and ensembles on Lorenz-96, beside OpInf, PySINDy, diffrax and JAX."""

import functools
import itertools
import warnings

import numpy as np
from timing import best_time, heading, row, seconds

import fieldfit as ff

CLOSED_FORM = ff.Polynomial(ridge=0, sparse=False, derivative="finite-difference", refine=False)
SIZES = (5, 10, 20, 40)
STEP = 0.01


@functools.cache
def lorenz96(size, samples=100_000):
    """The record as a Dataset, and as an array (samples, size)."""
    data = ff.systems.lorenz96(size, samples, STEP)
    return data, np.column_stack([data[name].values for name in data])


def opinf_model(states, solver=None):
    import opinf

    rates = opinf.ddt.ddt_uniform(states.T, STEP, order=4)
    model = opinf.models.ContinuousModel("cAH", solver=solver)
    return model.fit(states.T, rates)


def fits():
    import opinf
    import pysindy

    heading("Closed-form quadratic fit, 100,000 samples")
    for size in SIZES:
        data, states = lorenz96(size)
        ours = best_time(lambda data=data: ff.fit(data, CLOSED_FORM), 20)
        identity = np.full(1 + size + size * (size + 1) // 2, 1e-12)
        solvers = {
            "OpInf, default": lambda: None,
            "OpInf, normal equations": lambda identity=identity: opinf.lstsq.TikhonovSolver(
                identity, method="normal"
            ),
        }
        for name, solver in solvers.items():
            theirs = best_time(lambda solver=solver, states=states: opinf_model(states, solver()))
            row(f"{size} variables", ours, name, theirs)
        note = ""
        if size > 20:  # or PySINDy would take many minutes
            data, states, note = data.isel(time=slice(10_000)), states[:10_000], "10,000 samples"
            ours = best_time(lambda data=data: ff.fit(data, CLOSED_FORM))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            theirs = best_time(lambda states=states: pysindy.SINDy().fit(states, t=STEP))
        row(f"{size} variables", ours, "PySINDy, default", theirs, note)


def dense_tendency(model, numpy):
    """The model's equations for the peers, with each quadratic term computed once."""
    coefficients, size = model.coefficients.values, model.coefficients.sizes["state"]
    left, right = np.triu_indices(size)
    constant, linear, quadratic = map(numpy.asarray, np.split(coefficients, [1, 1 + size], axis=1))
    return lambda x: constant[:, 0] + linear @ x + quadratic @ (x[left] * x[right])


def loosest(run, truth, error):
    """The loosest tolerance at which a peer is about as accurate as we are."""
    for tolerance in 10.0 ** -np.arange(5, 13, 0.25):
        if np.abs(run(tolerance) - truth).max() <= 1.2 * error:
            break
    return tolerance


def free_runs(steps=10_000, compared=100):
    import diffrax
    import jax
    from scipy.integrate import solve_ivp

    jax.config.update("jax_enable_x64", True)
    heading(f"One free run of {steps:,} samples, at matched accuracy")
    for size in SIZES:
        data, states = lorenz96(size)
        model, start, history = ff.fit(data, CLOSED_FORM), states[-1], data.isel(time=[-1])
        times, tendency = STEP * np.arange(steps + 1), dense_tendency(model, np)
        short = times[: compared + 1]
        exact = {"method": "DOP853", "rtol": 1e-13, "atol": 1e-13, "t_eval": short[1:]}
        truth = solve_ivp(lambda t, x, f=tendency: f(x), short[[0, -1]], start, **exact).y.T
        error = np.abs(model.simulate(history, compared).to_dataarray().values.T - truth).max()
        ours = best_time(lambda model=model, history=history: model.simulate(history, steps), 20)
        note = f"error {error:.0e} after {compared} samples"

        peer = opinf_model(states)
        for operator, values in zip(
            peer.operators, np.split(model.coefficients.values, [1, 1 + size], axis=1), strict=True
        ):
            # OpInf orders its quadratic terms by the larger index.
            order = np.lexsort(np.triu_indices(size)) if values.shape[1] > size else slice(None)
            operator.set_entries(values[:, order].squeeze())

        def predict(tolerance, times=short, peer=peer, start=start):
            return peer.predict(start, times, rtol=tolerance, atol=tolerance).T[1:]

        tolerance = loosest(predict, truth, error)
        theirs = best_time(functools.partial(predict, tolerance, times))
        row(f"{size} variables", ours, "OpInf `predict`", theirs, note)

        term = diffrax.ODETerm(lambda t, x, _, f=dense_tendency(model, jax.numpy): f(x))  # noqa: B008

        taken = {}
        for solver in (diffrax.Tsit5(), diffrax.Dopri8()):

            @jax.jit
            def solve(tolerance, times=short, term=term, solver=solver, start=start):
                control = diffrax.PIDController(rtol=tolerance, atol=tolerance)
                options = {"saveat": diffrax.SaveAt(ts=times[1:]), "stepsize_controller": control}
                span = 0.0, times[-1], STEP
                return diffrax.diffeqsolve(
                    term, solver, *span, start, max_steps=10**6, **options
                ).ys

            long = functools.partial(solve, loosest(solve, truth, error), times)
            taken[type(solver).__name__] = best_time(lambda run=long: run().block_until_ready())
        best, other = sorted(taken, key=taken.get)
        note += f"; {other} takes {seconds(taken[other])}"
        row(f"{size} variables", ours, f"diffrax {best} under `jit`", taken[best], note)


def ensembles(members=1000, steps=200):
    import jax
    import jax.numpy as jnp

    from fieldfit.numerics.integrate import STAGES

    heading(f"{members:,} noisy runs of {steps} samples")
    for size in SIZES:
        data, states = lorenz96(size)
        model, history = ff.fit(data, CLOSED_FORM), data.isel(time=[-1])
        ours = best_time(lambda m=model, h=history: m.simulate(h, steps, members=members, rng=0))
        times = {}
        for double, axis in itertools.product((True, False), (0, 1)):
            jax.config.update("jax_enable_x64", double)
            tendency, root = dense_tendency(model, jnp), 1e-3 * jnp.eye(size)
            every = jax.vmap(tendency, axis, axis)

            def step(x, key, every=every, axis=axis, root=root):
                slopes = [every(x)]
                for weights in STAGES[1:].tolist():
                    trial = x + STEP * sum(w * k for w, k in zip(weights, slopes, strict=False))
                    slopes.append(every(trial))
                white = jax.random.normal(key, x.shape)
                return (trial + (root @ white if axis else white @ root),) * 2

            start = jnp.moveaxis(jnp.tile(states[-1], (members, 1)), 0, axis)
            keys = jax.random.split(jax.random.key(0), steps)
            run = jax.jit(lambda x, keys, step=step: jax.lax.scan(step, x, keys)[1])
            taken = best_time(lambda r=run, x=start, k=keys: r(x, k).block_until_ready())
            times[double] = min(taken, times.get(double, np.inf))
        note = "the same Cash-Karp step, less its error control"
        for double, theirs in times.items():
            row(f"{size} variables", ours, f"JAX `scan`, float{64 if double else 32}", theirs, note)

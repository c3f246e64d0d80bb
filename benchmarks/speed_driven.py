"""Models with inputs: fits and free runs beside SysIdentPy, and their use in a controller."""

import time
from functools import partial

import numpy as np
import scipy
import xarray as xr
from timing import best_time, by_size, heading, row

import fieldfit as ff

WARM_UP, TESTED = 100, 2000
GIVEN = {
    "NARX, all terms": ff.Autoregressive(False, 3, 0, 3, ridge=0, sparse=False, refine=False),
    "NARX, sparse": ff.Autoregressive(False, 3, 0, 3, sparse=True, refine=False),
    "Volterra, poles given": ff.Volterra(3, "kautz", 6, 0.83 + 0.46j, ridge=0),
}
PEER_SIZES = (2, 4), (2, 6), (2, 8), (3, 8), (3, 10), (3, 12), (3, 15)  # lags and terms


def duffing(samples, rng):
    """`y'' + 0.2 y' + y + 0.1 y³ = u` under a multisine, with 0.1% of noise on y."""
    step, u = 0.5, ff.systems.multisine(samples, band=(0, 0.15), rng=rng).ravel()
    times, u = step * np.arange(samples), 0.15 * u / u.std()

    def tendency(state, t):
        y, speed = state
        k = min(int(t / step), samples - 2)
        force = u[k] + (u[k + 1] - u[k]) * (t / step - k)
        return speed, force - 0.2 * speed - y - 0.1 * y**3

    y = scipy.integrate.odeint(tendency, [0, 0], times, rtol=1e-6, atol=1e-7)[:, 0]
    y += 1e-3 * y.std() * np.random.default_rng(rng).standard_normal(samples)
    return xr.Dataset({"u": ("time", u), "y": ("time", y)}, {"time": times})


def own_run(model, data):
    history, planned = data.isel(time=slice(WARM_UP)), data[["u"]].isel(time=slice(WARM_UP, None))
    return model.simulate(history, inputs=planned)["y"].values


def columns(data):
    """SysIdentPy has no feed-through, so it gets the input one sample early."""
    return {"X": np.roll(data["u"].values, -1)[:, None], "y": data["y"].values[:, None]}


def peer_run(peer, data):
    given = columns(data.isel(time=slice(WARM_UP - peer.max_lag, None)))
    return peer.predict(X=given["X"], y=given["y"][: peer.max_lag])[peer.max_lag :, 0]


def peer_model(lags, terms):
    from sysidentpy.basis_function import Polynomial
    from sysidentpy.model_structure_selection import FROLS
    from sysidentpy.parameter_estimation import LeastSquares

    fixed = {"order_selection": False, "estimator": LeastSquares(), "basis_function": Polynomial(3)}
    return FROLS(ylag=lags, xlag=lags + 1, n_terms=terms, **fixed)


def beside_sysidentpy():
    """SysIdentPy gets the smallest cubic model whose error is within a fifth of ours."""
    test = duffing(TESTED, 1)
    truth = test["y"].values[WARM_UP:]

    def error(run):
        return np.sqrt(np.mean((run - truth) ** 2)) / truth.std()

    heading("A Duffing oscillator under a multisine. Errors are of free runs on another input")
    for samples in (2000, 50_000):
        data, peers = duffing(samples, 0), {}
        for size in PEER_SIZES:
            peer = peer_model(*size)
            peer.fit(**columns(data))
            peers[size] = peer, error(peer_run(peer, test))
        for name, method in GIVEN.items():
            fit = partial(ff.fit, data, method, inputs="u")
            ours = error(own_run(model := fit(), test))
            size = next((size for size in peers if peers[size][1] < 1.2 * ours), PEER_SIZES[-1])
            (peer, theirs), against = peers[size], "SysIdentPy, {} lags, {} terms".format(*size)
            fitting = best_time(partial(peer.fit, **columns(data)), 3)
            note = f"errors {ours:.2%} and {theirs:.2%}"
            row(f"{name}: fit to {samples:,} samples", best_time(fit), against, fitting, note)
            running = best_time(partial(peer_run, peer, data), 3)
            row("Its free run", best_time(partial(own_run, model, data)), against, running)
        for method in (ff.Autoregressive, ff.Volterra):
            began = time.perf_counter()
            model = ff.fit(data, method(), inputs="u")
            work, taken = f"`{method.__name__}()`, {samples:,} samples", time.perf_counter() - began
            row(work, taken, note=f"searches; error {error(own_run(model, test)):.2%}")


def control():
    def work(data, inputs, method):
        model = ff.fit(data, method, inputs=inputs)
        stepper = ff.control.Stepper(model)
        state, plan = stepper.start(), data[inputs].to_dataarray().values.T[-50:]
        run = model.simulate(
            data.isel(time=slice(500)), inputs=data[inputs].isel(time=slice(500, None))
        )
        return {
            "`Stepper`, and its `start`": lambda: ff.control.Stepper(model).start(data),
            "`step`": partial(stepper.step, state, plan[0]),
            "`predict`, 50 steps": partial(stepper.predict, state, plan),
            "`steady`": stepper.steady,
            "`linearize`": partial(ff.control.linearize, model),
            "`step_response`": partial(ff.control.step_response, model),
            "`frequency_response`, 200": partial(
                ff.control.frequency_response, model, np.linspace(0.001, 0.2, 200)
            ),
            "`update` by the whole record": partial(ff.control.update, model, data),
            "`kernels`": partial(ff.diagnostics.kernels, model),
            "`error_indices`": partial(ff.diagnostics.error_indices, data, run),
        }

    rod = ff.systems.catalytic_rod(ff.systems.steps(2000, -1, 2, rng=0), start="ignited")
    wafer = ff.systems.wafer(ff.systems.steps(20_000, 0.2, 0.8, channels=3, rng=0))
    lamps = [name for name in wafer if name != "temperature"]
    by_size(
        "Control, with a quadratic Volterra model",
        {
            "1 input, 2,000 samples": work(rod, ["u"], ff.Volterra(2, None, 4, 0.8, ridge=0)),
            "3 inputs, 20,000": work(wafer, lamps, ff.Volterra(2, None, 8, 0.8, ridge=0)),
        },
    )

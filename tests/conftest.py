import numpy as np
import pytest
import scipy.linalg
import xarray as xr

import fieldfit as ff


@pytest.fixture(scope="session")
def closed_form():
    return ff.Polynomial(ridge=0, sparse=False, derivative="finite-difference", refine=False)


@pytest.fixture(scope="session")
def ocean():
    """Thirty years of a small, dated, global field with land."""
    return ff.systems.ocean(30, rng=0).isel(lat=slice(None, None, 2), lon=slice(None, None, 3))


@pytest.fixture(scope="session")
def linear_process():
    """Makes exact samples of ds/dt = B s + D u + noise of intensity Q, as a Dataset."""

    def make(b, q, samples, dt, d=None, u=None, seed=0):
        size = len(b)
        step = scipy.linalg.expm(b * dt)
        stationary = scipy.linalg.solve_continuous_lyapunov(b, -q)
        kicks = np.random.default_rng(seed).multivariate_normal(
            np.zeros(size), stationary - step @ stationary @ step.T, samples
        )
        if u is not None:
            kicks += np.outer(u, np.linalg.solve(b, step - np.eye(size)) @ d)
        states = np.zeros((samples, size))
        for k in range(1, samples):
            states[k] = step @ states[k - 1] + kicks[k - 1]
        data = xr.Dataset({name: ("time", s) for name, s in zip("xyzw", states.T, strict=False)})
        data = data.assign_coords(time=np.arange(samples) * dt)
        return data if u is None else data.assign(u=("time", u))

    return make

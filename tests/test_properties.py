"""What must not matter: order, scales, the time origin, and a trip through a file."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import fieldfit as ff

METHODS = [
    ff.Linear(modes=3, lag=2),
    ff.Linear(),
    ff.Polynomial(modes=2, ridge=0, sparse=False, derivative="finite-difference", refine=False),
    ff.Autoregressive(modes=3, memory=2, harmonics=0, degree=1),
    ff.Volterra(order=2, size=2, poles=0.7, modes=3),
]
quick = settings(max_examples=3, derandomize=True, deadline=None, database=None)
seeds = st.integers(0, 10_000)
pytestmark = [
    pytest.mark.parametrize("method", METHODS, ids=lambda method: type(method).__name__),
    pytest.mark.filterwarnings("ignore::fieldfit.ExtrapolationWarning"),
]


def record(seed):
    """A field, a profile and a scalar that respond to two inputs."""
    rng = np.random.default_rng(seed)
    inputs, states = rng.uniform(size=(240, 2)), np.zeros((240, 3))
    mixing = rng.normal(size=(2, 3))
    for k in range(1, 240):
        states[k] = [0.8, 0.7, 0.6] * states[k - 1] + inputs[k - 1] @ mixing
        states[k] += 0.03 * rng.normal(size=3)
    variables = {
        "field": (("time", "y", "x"), np.tensordot(states, rng.normal(size=(3, 3, 4)), 1)),
        "profile": (("time", "x"), states @ rng.normal(size=(3, 4))),
        "scalar": ("time", states[:, 0]),
        "u": ("time", inputs[:, 0]),
        "v": ("time", inputs[:, 1]),
    }
    return xr.Dataset(variables, {"time": np.arange(240.0), "y": [1, 2, 3], "x": [0, 1, 2, 5]})


def forecast(data, method, model=None, **options):
    model = model or ff.fit(data, method, inputs=[name for name in data if name in "uv"])
    return model.forecast(data, 4, starts=data["time"][200], **options)


@quick
@given(seed=seeds, order=st.permutations(list(record(0))), dims=st.permutations(["time", "y", "x"]))
def test_the_order_of_variables_and_dimensions_does_not_matter(method, seed, order, dims):
    data = record(seed)
    shuffled = data[order].transpose(*dims).isel(x=[2, 0, 3, 1])
    found = forecast(shuffled, method).sortby("x").transpose("init", "lead", "y", "x")
    xr.testing.assert_allclose(found, forecast(data, method), atol=1e-5)


@quick
@given(seed=seeds, power=st.integers(-9, 9), origin=st.integers(-(10**6), 10**6))
def test_scales_and_the_time_origin_do_not_matter(method, seed, power, origin):
    data, scale = record(seed), 3.0 * 10.0**power
    moved = data.assign(field=(data["field"] + 273) * scale, u=data["u"] / scale)
    found = forecast(moved.assign_coords(time=data["time"] / 4 + origin), method)
    expected = forecast(data, method)
    np.testing.assert_allclose(found["field"] / scale - 273, expected["field"], atol=1e-5)
    np.testing.assert_allclose(found["scalar"], expected["scalar"], atol=1e-5)


@quick
@given(seed=seeds)
def test_saving_changes_nothing_and_no_argument_is_modified(method, tmp_path_factory, seed):
    data, path = record(seed), tmp_path_factory.mktemp("saved") / "model.nc"
    model = ff.fit(data, method, inputs=["u", "v"])
    model.save(path)
    loaded = ff.load(path)
    assert (loaded.method, loaded.summary()) == (model.method, model.summary())
    assert loaded.equations(17) == model.equations(17)
    found = (forecast(data, method, m, members=3, rng=seed) for m in (loaded, model))
    xr.testing.assert_identical(*found)
    xr.testing.assert_identical(data, record(seed))

"""Each diagnostic, on a small model and a large one."""

from functools import partial

import numpy as np
import xarray as xr
from speed_fields import field
from timing import by_size, named

import fieldfit as ff
from fieldfit import diagnostics as dg


def of_linear(data, modes):
    data = data.assign(u=("time", np.random.default_rng(0).normal(size=data.sizes["time"])))
    model = ff.fit(data, ff.Linear(modes, 1), inputs="u")
    alone = (
        *(dg.propagator, dg.operator, dg.input_matrix, dg.noise_covariance, dg.stability),
        *(dg.tau_test, dg.oscillation_patterns, dg.optimal_growth, dg.expected_error),
        dg.long_run_statistics,
    )
    forced = dg.forced_response, dg.required_forcing
    return named(
        *(partial(function, model) for function in alone),
        *(partial(function, model, {"sst": 0.1}) for function in forced),
    )


def of_quadratic(data, method):
    model = ff.fit(data, method)
    alone = (
        *(dg.stability, dg.long_run_statistics, dg.fixed_points, dg.lyapunov_spectrum),
        *(dg.term_shares, dg.tensors, dg.energy_budget, dg.trapping_region),
    )
    own = {name: tensor.values for name, tensor in dg.tensors(model).items()}
    return named(
        *(partial(function, model) for function in alone), partial(dg.compare_terms, model, **own)
    )


def of_sensors(samples, sensors):
    readings = np.random.default_rng(0).normal(size=(sensors, samples))
    table = xr.Dataset({f"s{k}": ("time", reading) for k, reading in enumerate(readings)})
    place = partial(dg.place_sensors, table, {name: k for k, name in enumerate(table)}, coords="z")
    between = partial(dg.between_sensors, place(), z=np.linspace(0, sensors - 1, 4 * sensors))
    return named(place, between)


def diagnostics():
    by_size(
        "Diagnostics of a linear model of 600 samples",
        {
            "5 modes, 18 × 36": of_linear(field(600, 18, 36), 5),
            "40 modes, 180 × 360": of_linear(field(600), 40),
        },
    )
    by_size(
        "Diagnostics of a quadratic model",
        {
            "3 variables, 2,000 samples": of_quadratic(ff.systems.lorenz63(), ff.Polynomial()),
            "20 variables, 10,000": of_quadratic(
                ff.systems.lorenz96(20, 10_000), ff.Polynomial(False, 2)
            ),
        },
    )
    by_size(
        "Sensors", {"8, 2,000 samples": of_sensors(2000, 8), "50, 100,000": of_sensors(100_000, 50)}
    )

"""What any model does in a long free run: whether it holds up, and how like the data it is."""

from typing import Any, Literal, NamedTuple

import numpy as np
import xarray as xr

from fieldfit.diagnostics.common import (
    names_and_scales,
    phases_after,
    samples_of,
    spread_rows,
    time_in_words,
    timed,
)
from fieldfit.diagnostics.linear_steps import LinearSteps, is_linear
from fieldfit.errors import DivergenceError, check_count
from fieldfit.methods.samples import Samples
from fieldfit.methods.stability import is_growing
from fieldfit.methods.volterra_series import VolterraSeries
from fieldfit.model import Model, Seed
from fieldfit.numerics.arrays import Array
from fieldfit.results import check_size

_LONGEST = 20_000
_STARTS = 4
_FARTHEST = 20.0
_SETTLED = 0.01
_BINS = 40
_SOURCES = ["data", "model", "model with noise"]


class Stability(NamedTuple):
    """A `verdict` on a model's free runs, and a sentence of `evidence` for it."""

    verdict: Literal["decays", "bounded", "grows", "diverges"]
    evidence: str

    def __str__(self) -> str:
        said = {"bounded": "stays bounded", "grows": "grows as the data do"}
        return f"The model {said.get(self.verdict, self.verdict)}: {self.evidence}."


def stability(model: Model) -> Stability:
    """Whether free runs decay, stay bounded, grow as the data do, or diverge.

    A linear model is judged by its eigenvalues, and a Volterra series by its form. Any other is
    judged by runs from four training states, with and without noise, under the training inputs:
    evidence, but no proof.
    """
    if isinstance(model.dynamics, VolterraSeries):
        return Stability("bounded", "nothing feeds back, and its filters decay")
    return _by_eigenvalues(model) if is_linear(model.dynamics) else _by_runs(model)


def _by_eigenvalues(model: Model) -> Stability:
    rate = LinearSteps(model).leading_rate() / model.dynamics.stride
    if rate == -np.inf:
        return Stability("decays", "it has no memory, and returns to the mean at once")
    if abs(rate) * model.training.count < 0.05:
        change = f"changes by {abs(np.expm1(rate * model.training.count)):.1%} over the record"
        return Stability("bounded", f"its leading mode is nearly neutral, and {change}")
    time = f"an e-folding time of {time_in_words(model, model.encoding.clock.step / abs(rate))}"
    if rate < 0:
        return Stability("decays", f"every mode is damped, the slowest with {time}")
    growing = is_growing(model.samples)
    return Stability("grows" if growing else "diverges", f"a mode grows with {time}")


def _by_runs(model: Model) -> Stability:
    samples, growing = model.samples, is_growing(model.samples)
    at = spread_rows(model, samples, _STARTS)
    steps = min(10 * model.training.count, _LONGEST)
    if growing:
        at, steps = at[-1:], max(4, len(samples) // 10)
    states = samples.states[:, : model.dynamics.size]
    reach, paths = [], []
    for members, kind in enumerate(("without", "with")):
        try:
            paths.append(free_run(model, samples, at, steps, members, 0))
        except DivergenceError as error:
            return Stability("diverges", f"a run {kind} noise blew up after {error.step:,} steps")
        reach.append(np.abs(paths[-1]).max() / np.abs(states).max())
    runs = f"in runs of {steps:,} steps" + " under the training inputs" * (samples.input_count > 0)
    extreme = f"{runs} it reaches {max(reach):#.3g} times the data's largest anomaly"
    if growing and reach[0] > 1:
        return Stability("grows", extreme)
    if max(reach) > _FARTHEST:
        return Stability("diverges", extreme)
    late = np.sqrt(paths[0][:, -(steps // 4) :].var(axis=1).sum(axis=1) / states.var(axis=0).sum())
    if late.max() < _SETTLED:
        return Stability("decays", f"{runs} without noise it settles to a steady state")
    return Stability("bounded", f"{extreme}, and keeps {late.mean():.0%} of their amplitude")


def long_run_statistics(
    model: Model, *, data: Any = None, steps: int | None = None, rng: Seed = 0
) -> xr.Dataset:
    """The moments, distribution and spectrum of each state, in the data and in free runs.

    Parameters
    ----------
    model
        Any model.
    data
        The record to compare with; by default the end of the training data. The runs start near
        its beginning, and its inputs drive them, over and over.
    steps
        The length of the runs; by default 20,000, or the record's if that is longer or growing.
    rng
        A seed or a generator for the noise.

    Returns
    -------
    For each `source` ("data", "model" and "model with noise") and `state`: the `mean`, `std`,
    `skewness` and excess `kurtosis`; the probability `density` along `bin`, at the coordinate
    `value`; and the one-sided power `spectrum` along `frequency`, in cycles per unit of time.
    """
    samples, size, stride = samples_of(model, data), model.dynamics.size, model.dynamics.stride
    if steps is None:
        steps = len(samples) if is_growing(samples) else max(len(samples), _LONGEST)
    check_count("steps", steps)
    check_size(model.encoding, 1, steps, 1)
    sources = [[samples.states[part, :size][::stride] for part in samples.stretches]]
    at, count = spread_rows(model, samples, 1), max(2, steps // stride)
    for members in (0, 1):
        try:
            sources.append(list(free_run(model, samples, at, count, members, rng)))
        except DivergenceError as error:
            message = f"The {_SOURCES[members + 1]} diverged after {error.step:,} steps"
            raise DivergenceError(f"{message}. Ask for fewer `steps`.", error.step) from None

    names, scales = names_and_scales(model)
    pooled = [(np.concatenate(parts) - model.encoding.zero[:size]) * scales for parts in sources]
    low, high = pooled[0].min(axis=0), pooled[0].max(axis=0)
    span = np.where(high > low, high - low, scales)
    edges = np.linspace(low - span / 4, high + span / 4, _BINS + 1).T
    counts = [
        [np.histogram(*pair)[0] / len(x) for pair in zip(x.T, edges, strict=True)] for x in pooled
    ]
    longest = min(max(map(len, parts)) for parts in sources)
    length = min(longest, max(16, longest // 4), 2048)
    step = stride * model.encoding.clock.step
    spectra = (
        np.array([_spectrum(parts, length) for parts in sources]) * scales[:, None] ** 2 * step
    )
    moments = np.array([_moments(values) for values in pooled]).swapaxes(0, 1)
    dims = ("source", "state")
    table = zip(("mean", "std", "skewness", "kurtosis"), moments, strict=True)
    return xr.Dataset(
        {name: (dims, values) for name, values in table}
        | {"density": ((*dims, "bin"), counts / np.diff(edges))}
        | {"spectrum": ((*dims, "frequency"), spectra)},
        {
            "source": _SOURCES,
            "state": names,
            "value": (("state", "bin"), (edges[:, 1:] + edges[:, :-1]) / 2),
            "frequency": timed(model, "frequency", np.fft.rfftfreq(length, step), "1/{}"),
        },
    )


def free_run(
    model: Model, samples: Samples, at: Array, steps: int, members: int, rng: Seed
) -> Array:
    """States (starts, steps, size) after the samples `at`, under the samples' inputs repeated."""
    dynamics = model.dynamics
    ahead = at[:, None] + dynamics.stride * np.arange(1, steps + 1)
    inputs = samples.inputs[ahead % len(samples)]
    drive = inputs, phases_after(model, samples.phase[at], steps)
    state = dynamics.start(samples, at)
    return dynamics.run(state, *drive, members, np.random.default_rng(rng))[:, :, 0]


def _moments(values: Array) -> Array:
    mean, std = values.mean(axis=0), values.std(axis=0)
    standard = (values - mean) / np.where(std > 0, std, np.nan)
    squares = standard**2
    return np.array([mean, std, np.mean(squares * standard, 0), np.mean(squares**2, 0) - 3])


def _spectrum(parts: list[Array], length: int) -> Array:
    """Shape (size, frequencies): Welch's estimate per step, from windows that straddle no gap."""
    taper, mean = np.hanning(length + 2)[1:-1], np.concatenate(parts).mean(axis=0)
    windows = [
        np.lib.stride_tricks.sliding_window_view(part - mean, length, axis=0)[:: -(-length // 2)]
        for part in parts
        if len(part) >= length
    ]
    power = np.mean(np.abs(np.fft.rfft(np.concatenate(windows) * taper)) ** 2, axis=0)
    power[:, 1 : (length + 1) // 2] *= 2
    return power / np.sum(taper**2)

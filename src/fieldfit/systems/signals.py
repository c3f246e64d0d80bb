"""Input signals for planning an experiment.

Each returns an array (samples,) for one channel, and (samples, channels) for several.
"""

import numpy as np
import scipy

from fieldfit.errors import DataError, check_count
from fieldfit.systems.checks import Seed


def steps(
    samples: int,
    low: float,
    high: float,
    hold: int | tuple[int, int] = (2, 29),
    levels: int | None = None,
    channels: int = 1,
    rng: Seed = None,
) -> np.ndarray:
    """Random levels held for random times: the usual choice for a nonlinear model.

    Parameters
    ----------
    samples
        The length of the signal.
    low, high
        The range of its values.
    hold
        The fewest and the most samples for which a level is held, or one number for both.
    levels
        The number of evenly spaced levels; each step then goes to another one. By default,
        any value in the range. A model of order n needs at least n + 1 levels.
    channels
        The number of independent signals.
    rng
        Seed or generator.
    """
    _check(samples, low, high, channels)
    shortest, longest = np.broadcast_to(hold, 2).tolist()
    check_count("shortest hold", shortest)
    check_count("longest hold", longest, shortest)
    random = np.random.default_rng(rng)
    shape = (channels, samples // shortest + 1)
    if levels is None:
        values = random.random(shape)
    else:
        check_count("levels", levels, 2)
        moves = random.integers(1, levels, shape).cumsum(axis=1)
        values = (random.integers(levels, size=(channels, 1)) + moves) % levels / (levels - 1)
    ends = random.integers(shortest, longest + 1, shape).cumsum(axis=1)
    held = np.array([np.searchsorted(end, np.arange(samples), side="right") for end in ends])
    return _scale(np.take_along_axis(values, held, axis=1), low, high)


def prbs(
    samples: int,
    low: float = -1.0,
    high: float = 1.0,
    hold: int = 1,
    channels: int = 1,
    rng: Seed = None,
) -> np.ndarray:
    """A maximum-length binary sequence. Its two levels can determine a linear model only.

    Each bit lasts `hold` samples. The period is the shortest 2ⁿ - 1 bits that gives each channel
    a stretch of its own, and `rng` picks where in it to begin. The other parameters are those
    of `steps`.
    """
    _check(samples, low, high, channels)
    check_count("hold", hold)
    bits = int(-(-samples // hold))
    sequence = scipy.signal.max_len_seq(max(2, int(bits * channels).bit_length()))[0]
    sequence = np.roll(sequence, np.random.default_rng(rng).integers(len(sequence)))
    stretches = sequence[: bits * channels].reshape(channels, bits)
    return _scale(stretches[:, np.arange(samples) // hold], low, high)


def multisine(
    samples: int,
    low: float = -1.0,
    high: float = 1.0,
    band: tuple[float, float] = (0.0, 0.1),
    phases: str = "random",
    channels: int = 1,
    rng: Seed = None,
) -> np.ndarray:
    """One period of a sum of equally strong sines, scaled to span `low` to `high`.

    `band` gives the lowest and highest frequency, in cycles a sample. Channels take its
    frequencies in turn, so they are uncorrelated. `phases` is "random", for nearly Gaussian
    values, or "schroeder", for a low crest factor: more power within the same range. The other
    parameters are those of `steps`.
    """
    _check(samples, low, high, channels)
    if phases not in ("random", "schroeder"):
        raise DataError(f'phases is {phases!r}. Give "random" or "schroeder".')
    lines = np.arange(1, (samples + 1) // 2)
    lines = lines[(lines / samples >= band[0]) & (lines / samples <= band[1])]
    if len(lines) < channels or band[1] > 0.5:
        raise DataError(
            f"band is {band}, with {len(lines)} frequencies for {channels} channels. Give cycles "
            f"a sample, at most 0.5, with a multiple of 1/{samples} in it for each channel."
        )
    random = np.random.default_rng(rng)
    spectra = np.zeros((channels, samples // 2 + 1), complex)
    for channel, spectrum in enumerate(spectra):
        own = lines[channel::channels]
        count = len(own)
        turns = random.random(count) if phases == "random" else -(np.arange(count) ** 2) / count / 2
        spectrum[own] = np.exp(2j * np.pi * turns)
    waves = np.fft.irfft(spectra, samples)
    waves -= waves.min(axis=1, keepdims=True)
    return _scale(waves / waves.max(axis=1, keepdims=True), low, high)


def _check(samples: int, low: float, high: float, channels: int) -> None:
    check_count("samples", samples)
    check_count("channels", channels)
    if not -np.inf < low < high < np.inf:
        raise DataError(f"low is {low!r} and high is {high!r}. Give finite values, low below high.")


def _scale(shares: np.ndarray, low: float, high: float) -> np.ndarray:
    """Turn values (channels, samples) in [0, 1] into the signal."""
    signals = np.clip((1.0 - shares) * low + shares * float(high), low, high)
    return signals[0] if len(signals) == 1 else signals.T

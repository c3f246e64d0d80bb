import numpy as np
import pytest

from fieldfit.errors import DataError
from fieldfit.systems import multisine, prbs, steps


@pytest.mark.parametrize("signal", [steps, prbs, multisine])
def test_shape_range_and_seed(signal):
    one, several = signal(3000, -1, 2, rng=0), signal(3000, -1, 2, channels=3, rng=0)
    assert (one.shape, several.shape) == ((3000,), (3000, 3))
    assert -1 <= several.min() < -0.9 and 1.9 < several.max() <= 2
    assert np.abs(np.corrcoef(several.T) - np.eye(3)).max() < 0.25
    np.testing.assert_array_equal(one, signal(3000, -1, 2, rng=0))
    assert (one != signal(3000, -1, 2, rng=1)).any()


@pytest.mark.parametrize("levels", [None, 2, 5])
@pytest.mark.parametrize(("hold", "expected"), [((3, 6), {3, 4, 5, 6}), (4, {4})])
def test_steps_keep_to_their_holds_and_levels(levels, hold, expected):
    u = steps(2000, 0, 1, hold=hold, levels=levels, rng=0)
    assert set(np.diff(np.flatnonzero(np.diff(u)))) == expected
    if levels:
        np.testing.assert_allclose(np.unique(u), np.linspace(0, 1, levels))


def test_a_whole_prbs_period_has_a_flat_spectrum():
    u = prbs(255, rng=0)
    np.testing.assert_allclose(np.abs(np.fft.fft(u)), [1] + [16] * 254)
    np.testing.assert_array_equal(prbs(764, hold=3, rng=0), np.repeat(u, 3)[:764])


def test_multisine_channels_share_out_the_band():
    spectra = np.abs(np.fft.rfft(multisine(200, band=(0.05, 0.1), channels=2, rng=0), axis=0))
    spectra[0] = 0
    for spectrum, lines in zip(spectra.T, [range(10, 21, 2), range(11, 21, 2)], strict=True):
        np.testing.assert_allclose(spectrum / spectrum.max(), np.isin(range(101), lines), atol=1e-9)


def test_schroeder_phases_lower_the_crest_factor():
    assert 1 / multisine(2000, phases="schroeder").std() < 1.9
    assert 1 / multisine(2000, rng=0).std() > 2.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: steps(0, 0, 1), "samples=0"),
        (lambda: steps(9, 1, 0), "low is 1"),
        (lambda: steps(9, 0, 1, hold=(5, 2)), "longest hold=2"),
        (lambda: steps(9, 0, 1, levels=1), "levels=1"),
        (lambda: prbs(9, hold=0), "hold=0"),
        (lambda: multisine(5), "0 frequencies"),
        (lambda: multisine(99, band=(0, 50)), "cycles a sample"),
        (lambda: multisine(99, phases="low"), "phases"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(DataError, match=message):
        call()

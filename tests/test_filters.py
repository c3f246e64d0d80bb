"""Orthonormal filters, against their transfer functions."""

import numpy as np
import pytest
from scipy.signal import lfilter

from fieldfit.numerics.filters import FilterBank, backcast, orthonormal_filters, repeated

POLES = [(0.6,) * 4, (0.8 + 0.3j,) * 3, (0.95, 0.5 + 0.5j, -0.3, 0.0, 0.9 + 0.1j)]
SIGNAL = np.random.default_rng(0).standard_normal((300, 2))


def from_rest(bank, inputs):
    return bank.after(np.zeros((1, bank.inputs)), inputs)


@pytest.mark.parametrize("poles", POLES)
def test_impulse_responses_are_orthonormal(poles):
    responses = from_rest(FilterBank(poles, (0,)), np.eye(2000, 1))
    np.testing.assert_allclose(responses.T @ responses, np.eye(responses.shape[1]), atol=1e-12)


@pytest.mark.parametrize("poles", POLES)
def test_the_poles_are_those_given(poles):
    both = [*poles, *(np.conj(pole) for pole in poles if pole.imag)]
    np.testing.assert_allclose(np.poly(orthonormal_filters(poles)[0]), np.poly(both), atol=1e-9)


def test_laguerre_filters_are_the_papers():
    a, found = 0.6, from_rest(FilterBank((0.6,) * 4, (0,)), SIGNAL[:, :1])
    expected = lfilter([0, np.sqrt(1 - a * a)], [1, -a], SIGNAL[:, 0])
    for column in found.T:
        np.testing.assert_allclose(column, expected, atol=1e-12)
        expected = lfilter([-a, 1], [1, -a], expected)


def test_kautz_filters_are_the_textbooks():
    pole = 0.8 + 0.3j
    b, c = 2 * pole.real / (1 + abs(pole) ** 2), -(abs(pole) ** 2)
    below, gain = [1, b * (c - 1), -c], np.sqrt(1 - c * c)
    found = from_rest(FilterBank((pole,), (0,)), SIGNAL[:, :1])
    expected = [
        lfilter([0, 0, gain * np.sqrt(1 - b * b)], below, SIGNAL[:, 0]),
        lfilter([0, gain, -gain * b], below, SIGNAL[:, 0]),
    ]
    np.testing.assert_allclose(found.T, expected, atol=1e-12)


def test_each_input_has_its_own_delay():
    late = from_rest(FilterBank(POLES[2], (0, 3), feedthrough=True), SIGNAL)
    prompt = from_rest(FilterBank(POLES[2], (0, 0), feedthrough=True), SIGNAL)
    np.testing.assert_array_equal(prompt[:, :2], SIGNAL)
    np.testing.assert_allclose(late[:, ::2], prompt[:, ::2])
    np.testing.assert_allclose(late[3:, 1::2], prompt[:-3, 1::2])


def test_the_transition_matrix_repeats_a_run():
    bank = FilterBank(POLES[2], (2, 0), feedthrough=True)
    level = np.array([1.0, -2.0])
    state = bank.steady(level)
    np.testing.assert_allclose(bank.transition @ np.append(state, level), state, atol=1e-12)
    for inputs, expected in zip(SIGNAL, bank.after(level[None], SIGNAL), strict=True):
        state = bank.transition @ np.append(state, inputs)
        np.testing.assert_allclose(state[bank.variables], expected, atol=1e-12)


def test_settling_bounds_what_is_left_of_a_state():
    bank = FilterBank(POLES[2], (0,))
    power = np.linalg.matrix_power(bank.matrices[0], bank.settling(1e-3))
    assert 5e-4 < np.linalg.norm(power) <= 1e-3


def test_poles_repeat_in_turn():
    assert repeated((0.5, 0.1 + 0.2j), 5) == (0.5, 0.1 + 0.2j, 0.5, 0.1 + 0.2j)


def test_a_backcast_continues_a_sine_and_forgets_noise():
    sine = np.sin(0.3 * np.arange(-40, 300))
    np.testing.assert_allclose(backcast(sine[40:], 40), sine[:40], atol=0.02)
    assert np.abs(backcast(SIGNAL[:, 0], 40)).max() < 0.6
    np.testing.assert_allclose(backcast(np.full(20, 2.0), 5), 2.0)

import numpy as np
import pytest
from scipy.integrate import solve_bvp, solve_ivp, trapezoid

from fieldfit import systems
from fieldfit.errors import DataError, DivergenceError


def table(data):
    return data.to_dataarray().values.T


def order(coarse, medium, fine):
    """The order of convergence that three results show, each with half the step of the last."""
    return np.log2(np.abs(coarse - medium).max() / np.abs(medium - fine).max())


def reference(tendency, start, times, method="DOP853"):
    span = (times[0], times[-1])
    run = solve_ivp(lambda _, s: tendency(s), span, start, method, times, rtol=1e-11, atol=1e-11)
    return run.y.T


@pytest.mark.parametrize("dt", [0.01, 0.1])
def test_lorenz63_solves_its_equations(dt):
    def tendency(s):
        return [10 * (s[1] - s[0]), s[0] * (28 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]]

    data = systems.lorenz63(round(1 / dt), dt, start=(1, 2, 20))
    expected = reference(tendency, [1, 2, 20], data.time.values)
    np.testing.assert_allclose(table(data), expected, atol=2e-4)


def test_lorenz63_is_on_the_attractor_and_noise_is_a_share():
    clean = table(systems.lorenz63())
    np.testing.assert_allclose(clean.std(axis=0), [7.92, 9.01, 8.62], rtol=0.05)
    noise = table(systems.lorenz63(noise=0.1, rng=0)) - clean
    np.testing.assert_allclose(noise.std(axis=0) / clean.std(axis=0), 0.1, rtol=0.05)


def test_lorenz96_solves_its_equations():
    def tendency(x):
        return [(x[(i + 1) % 7] - x[i - 2]) * x[i - 1] - x[i] + 9 for i in range(7)]

    data = systems.lorenz96(7, 20, 0.05, forcing=9)
    assert list(data) == [f"x{i}" for i in range(7)]
    expected = reference(tendency, table(data)[0], data.time.values)
    np.testing.assert_allclose(table(data), expected, atol=2e-3)
    assert table(systems.lorenz96()).std() == pytest.approx(3.64, rel=0.05)


def test_kuramoto_sivashinsky_solves_its_equation():
    def derivative(u, n):
        return np.fft.irfft((2j * np.pi * np.arange(33) / 22) ** n * np.fft.rfft(u))

    def tendency(u):
        return -u * derivative(u, 1) - derivative(u, 2) - derivative(u, 4)

    u = systems.kuramoto_sivashinsky().u
    assert u.dims == ("time", "x")
    assert 1 < u[-500:].std() < 1.5
    expected = reference(tendency, u.values[0], u.time.values[:9], "LSODA")
    np.testing.assert_allclose(u[:9], expected, atol=1e-4)


def test_kuramoto_sivashinsky_converges():
    def end(steps, points):
        start = np.sin(4 * np.pi * np.arange(points) / points)
        u = systems.kuramoto_sivashinsky(steps + 1, 4 / steps, points=points, start=start).u
        return u.values[-1, :: points // 24]

    assert order(*(end(steps, 48) for steps in (64, 128, 256))) > 3.5
    assert order(*(end(64, points) for points in (24, 48, 96))) > 8


def test_rod_solves_its_equation_through_ignition():
    def tendency(t, u):
        diffusion = np.diff(np.pad(t, 1), 2) * (64 / np.pi) ** 2
        return diffusion + 50 * (np.exp(-4 / (1 + t)) - np.exp(-4)) + 2 * (u - t)

    levels = [1.4, -1, 2, 0]
    expected = [np.zeros(63)]
    for u in levels:
        times = 0.05 * np.arange(11)
        expected += list(reference(lambda t, u=u: tendency(t, u), expected[-1], times, "LSODA")[1:])
    data = systems.catalytic_rod(np.repeat(levels, 10))
    np.testing.assert_allclose(data.temperature, expected[:-1], atol=3e-6, rtol=0)


def test_rod_is_bistable():
    hot = systems.catalytic_rod(np.zeros(5), start="ignited").temperature
    np.testing.assert_allclose(hot[:, 31], 13.99, atol=0.005)
    np.testing.assert_allclose(hot[-1], hot[0], atol=1e-10)
    cold = systems.catalytic_rod(np.zeros(400), start=np.full(63, -0.3)).temperature
    assert np.abs(cold[-1] - cold[-2]).max() < 1e-5
    assert cold[-1, 31] == pytest.approx(-0.20, abs=0.005)


def test_stepping_the_rod_gives_the_same_record():
    u, rod = systems.steps(30, -1, 2, rng=0), systems.CatalyticRod()
    fields = [rod.ignited(u[0])]
    for value in u[:-1]:
        fields.append(rod.step(fields[-1], value))
    np.testing.assert_array_equal(systems.catalytic_rod(u, start="ignited").temperature, fields)


@pytest.mark.parametrize(
    ("simulate", "first", "then", "dt"),
    [
        (systems.catalytic_rod, [1.0], [2.0], 0.0125),
        (systems.wafer, [0.5, 0.5, 0.5], [0.9, 0.1, 0.6], 0.125),
        (systems.crystal, [1200, 1100], [1500, 1000], 2.5),
    ],
)
def test_processes_are_fourth_order_in_time(simulate, first, then, dt):
    def end(split):
        return simulate([first] * split + [then] * (10 * split + 1), dt / split).temperature[-1]

    assert order(*(end(split).values for split in (2, 4, 8))) > 3.6


def test_processes_are_second_order_in_space():
    def rod(n):
        return systems.catalytic_rod([1.4] * 20, points=16 * n - 1).temperature[-1, n - 1 :: n]

    def wafer(n):
        inputs = [[0.5] * 3] + [[0.9, 0.1, 0.6]] * 10
        return systems.wafer(inputs, points=40 * n + 1).temperature[-1, ::n]

    def crystal(n):
        data = systems.crystal([[1400]] + [[1200]] * 10, points=(4 * n + 1, 10 * n))
        return data.temperature[-1, ::n, 3 * n - 1 :: n]  # Clear of the corner at the melt.

    for field in (rod, wafer, crystal):
        assert order(*(field(n).values for n in (1, 2, 4))) == pytest.approx(2, abs=0.25)


def test_wafer_starts_from_the_steady_state_of_its_equation():
    def slope(r, y):
        return [y[1], -(0.0012 * (1 - y[0] ** 4) + 0.0256 * 5.7) / 0.0021]

    def ends(centre, rim):
        return [centre[1], rim[1] - 0.0037 * (1 - rim[0] ** 4) - 4.022 * 0.5]

    field = systems.wafer([[0.5] * 3] * 4, points=161).temperature
    r = field.r.values
    exact = solve_bvp(slope, ends, r, [3.3 + 0 * r, 0 * r], S=np.diag([0, -1.0]), tol=1e-6)
    np.testing.assert_allclose(field, np.tile(300 * exact.sol(r)[0], (4, 1)), atol=0.05)


def test_crystal_conserves_energy():
    heaters = [[1400, 1200], *[[1500, 1000]] * 12]
    data = systems.crystal(heaters, points=(17, 48)).temperature
    np.testing.assert_allclose(data[1], data[0], atol=1e-6)
    # The upper zone's heat content changes by conduction, pulling and radiation.
    upper = data.sel(z=slice(0.1249, None))
    r, z, now = upper.r.values, upper.z.values, upper.values[10]

    def across(values):
        return trapezoid(values * r, r)

    rate = (upper.values[11] - upper.values[9]) / 20
    stored = 2.33e6 * across(trapezoid(rate, z))
    conducted = -22 * across(data[10].differentiate("z").sel(z=z[0]).values)
    carried = 2.33e6 * 2e-5 * across(now[:, 0] - now[:, -1])
    flux = 0.7 * 5.670374e-8 * (1000.0**4 - now**4)
    radiated = 0.05 * trapezoid(flux[-1], z) + across(flux[:, -1])
    assert stored == pytest.approx(conducted + carried + radiated, rel=0.005)


def test_crystal_in_a_furnace_at_the_melting_point_is_uniform():
    data = systems.crystal(np.full((3, 5), 1683))
    assert data.temperature.dims == ("time", "r", "z")
    assert list(data) == ["temperature", "u1", "u2", "u3", "u4", "u5"]
    np.testing.assert_allclose(data.temperature, 1683)


def test_ocean_has_land_seasons_and_an_oscillation_that_peaks_in_winter():
    sst = systems.ocean(150, rng=0).sst
    assert sst.shape == (1800, 36, 72)
    assert 0.2 < sst[0].isnull().mean() < 0.4
    assert (sst.isnull() == sst[0].isnull()).all()
    north = sst.sel(lat=42.5, lon=182.5).values.reshape(-1, 12).mean(axis=0)
    assert north.argmax() == 7
    nino = sst.sel(lat=slice(-5, 5), lon=slice(190, 240)).mean(["lat", "lon"]).values
    spread = nino.reshape(-1, 12).std(axis=0)
    assert spread[11] > 1.3 * spread[5]
    assert np.corrcoef(nino[:-24], nino[24:])[0, 1] < -0.15
    assert systems.ocean(1, rng=3).identical(systems.ocean(1, rng=3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: systems.catalytic_rod([-2] * 50), r"at sample \d+, and its equation is singular"),
        (lambda: systems.CatalyticRod().step(np.full(63, -1), 0), "singular"),
        (lambda: systems.catalytic_rod([0, np.nan]), "nan at sample 1"),
        (lambda: systems.catalytic_rod([0], start="hot"), "ignited"),
        (lambda: systems.catalytic_rod([0], start=[0]), "63 finite"),
        (lambda: systems.wafer([0.5, 0.5, 0.5]), r"\(samples, 3\)"),
        (lambda: systems.wafer([[0, 50, 0]]), "Input 2 is 50 at sample 0"),
        (lambda: systems.crystal([[-5]]), "from 0 to 2000"),
        (lambda: systems.lorenz63(dt=0), "dt is 0"),
        (lambda: systems.lorenz63(noise=-1), "noise is -1"),
        (lambda: systems.lorenz96(3), "size=3"),
        (lambda: systems.ocean(0), "years=0"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(DataError, match=message):
        call()


def test_a_diverging_run_is_an_error():
    with pytest.raises(DivergenceError, match="diverged at step"):
        systems.lorenz63(start=(1e6, 1e6, 1e6))

"""Generalised least squares for differential equations whose states are seen through noise.

Each step gives a weak equation: the state's change is the integral of its tendency. The residuals
of neighbouring steps share a noisy sample, so their covariance is banded. Whitening by it gives a
regression for the coefficients, and what that leaves gives the states without their noise.
"""

import numpy as np
import scipy

from fieldfit.numerics.arrays import Array
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.terms import term_values


class Smoother:
    """The estimated path under noisy samples, and the weak equations linearised about it.

    Parameters
    ----------
    observed, inputs
        Shapes (samples, size) and (samples, inputs).
    ends
        Shape (steps,): in rising order, the samples that follow the one before them by a step.
    nodes
        An odd number of points in each step for Gauss's rule, whose order is twice that.

    Attributes
    ----------
    path
        Shape (samples, size): the states without the sensors' noise.
    integrals
        Shape (steps, terms): of each term over each step of the path.
    changes
        Shape (steps, size): what `integrals @ coefficients.T` should match.
    """

    def __init__(self, observed: Array, inputs: Array, ends: Array, nodes: int) -> None:
        self.observed, self.path, self.ends = observed, observed, ends
        self._inputs = np.broadcast_to(inputs[ends - 1], (nodes, len(ends), inputs.shape[1]))
        self._bulge = np.zeros((nodes, len(ends), observed.shape[1]))
        self._joined = (np.diff(ends) == 1)[:, None, None]
        points, weights = np.polynomial.legendre.leggauss(nodes)
        self._times, self._weights = (points[:, None] + 1) / 2, weights / 2
        # From the slopes at the nodes to their distance from the line between the step's ends.
        powers = np.arange(1, nodes + 1)
        integrated = (self._times**powers - self._times) / powers
        self._bend = integrated @ np.linalg.inv(self._times ** (powers - 1))

    def linearise(self, tendency: Expansion) -> None:
        """Follow `tendency` between the path's samples, and linearise about the result."""
        first, last = self.path[self.ends - 1], self.path[self.ends]
        line = first + self._times[:, None] * (last - first)
        for _ in range(len(line) - 1):
            slopes = tendency(np.concatenate([line + self._bulge, self._inputs], axis=2))
            # States have a size of about 1, so only a wild first guess meets this limit.
            self._bulge = np.tensordot(self._bend, slopes, 1).clip(-2, 2)
        nodes = np.concatenate([line + self._bulge, self._inputs], axis=2)
        self.integrals = np.zeros((len(first), len(tendency.terms)), order="F")
        self._tilts = np.zeros_like(self.integrals)
        for time, weight, node in zip(self._times, self._weights, nodes, strict=True):
            values = weight * term_values(tendency.terms, node - tendency.origin)
            self.integrals += values
            self._tilts += (time - 0.5) * values
        size, self.middles = first.shape[1], nodes[len(nodes) // 2]
        self._jacobian = tendency.jacobian(self.middles)[:, :, :size]
        half = self._jacobian / 2
        even = np.eye(size) + half @ half / 3
        # How a step's residual depends on its first and its last state.
        self._first, self._last = -even - half, even - half
        noise = self.observed - self.path
        self.changes = last - first + np.einsum("kij,kj->ki", self._first, noise[self.ends - 1])
        self.changes += np.einsum("kij,kj->ki", self._last, noise[self.ends])
        self.changes -= np.einsum(
            "kij,kj->ki", self._jacobian, self._tilts @ tendency.coefficients.T
        )

    def factorise(self, sensor: Array, process: Array) -> float:
        """Factorise the residuals' covariance for these variances (size,); give its log det."""
        steps, size = self.changes.shape
        first, last = self._first * np.sqrt(sensor), self._last * np.sqrt(sensor)
        first_t, last_t = (np.ascontiguousarray(part.transpose(0, 2, 1)) for part in (first, last))
        panel = np.zeros((steps, size, 3 * size))
        panel[:, :, :size] = first @ first_t + last @ last_t + np.diag(process)
        panel[:-1, :, size : 2 * size] = last[:-1] @ first_t[1:] * self._joined
        row = np.arange(size)[:, None]
        band = panel[:, row, row + np.arange(2 * size)].reshape(steps * size, -1).T
        self._root = scipy.linalg.cholesky_banded(band, lower=True, check_finite=False)
        return 2 * float(np.log(self._root[0]).sum())

    def regression(self, used: Array) -> Array:
        """The whitened matrix (steps * size, used + 1) of the `used` (size, terms) and changes."""
        equations, terms = np.nonzero(used)
        columns = np.zeros((len(terms) + 1, *self.changes.shape))
        # A coefficient also acts on the other equations, by bending the path within the step.
        for column, equation, term in zip(columns, equations, terms, strict=False):
            np.multiply(self._jacobian[:, :, equation], -self._tilts[:, term, None], out=column)
            column[:, equation] += self.integrals[:, term]
        columns[-1] = self.changes
        flat = columns.reshape(len(columns), -1).T
        return scipy.linalg.lapack.dtbtrs(self._root, flat, "L", overwrite_b=True)[0]

    def blame(self, whitened: Array) -> tuple[Array, Array]:
        """Share out `whitened` residuals (steps * size, n) among the two kinds of noise.

        Returns the likeliest sensor noise (samples, size, n) and process noise (steps, size, n),
        each divided by its variance.
        """
        process = scipy.linalg.lapack.dtbtrs(self._root, whitened, "L", "T")[0]
        process = np.ascontiguousarray(process).reshape(*self.changes.shape, -1)
        sensor = np.zeros((*self.observed.shape, whitened.shape[1]))
        sensor[self.ends - 1] = self._first.transpose(0, 2, 1) @ process
        sensor[self.ends] += self._last.transpose(0, 2, 1) @ process
        return sensor, process

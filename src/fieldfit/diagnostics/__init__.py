"""What a fitted model says about its system, in the data's own units, names and time."""

from fieldfit.diagnostics.attractor import fixed_points, lyapunov_spectrum
from fieldfit.diagnostics.budgets import compare_terms, energy_budget, tensors, term_shares
from fieldfit.diagnostics.indices import error_indices
from fieldfit.diagnostics.kernels import kernels
from fieldfit.diagnostics.long_run import Stability, long_run_statistics, stability
from fieldfit.diagnostics.matrices import input_matrix, noise_covariance, operator, propagator
from fieldfit.diagnostics.patterns import expected_error, optimal_growth, oscillation_patterns
from fieldfit.diagnostics.response import forced_response, required_forcing
from fieldfit.diagnostics.sensors import between_sensors, place_sensors
from fieldfit.diagnostics.tau import tau_test
from fieldfit.diagnostics.trapping import TrappingRegion, trapping_region

__all__ = [
    "Stability",
    "TrappingRegion",
    "between_sensors",
    "compare_terms",
    "energy_budget",
    "error_indices",
    "expected_error",
    "fixed_points",
    "forced_response",
    "input_matrix",
    "kernels",
    "long_run_statistics",
    "lyapunov_spectrum",
    "noise_covariance",
    "operator",
    "optimal_growth",
    "oscillation_patterns",
    "place_sensors",
    "propagator",
    "required_forcing",
    "stability",
    "tau_test",
    "tensors",
    "term_shares",
    "trapping_region",
]

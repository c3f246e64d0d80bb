"""What a fitted model says about its system, in the data's own units, names and time."""

from fieldfit.diagnostics.attractor import fixed_points as fixed_points
from fieldfit.diagnostics.attractor import lyapunov_spectrum as lyapunov_spectrum
from fieldfit.diagnostics.budgets import compare_terms as compare_terms
from fieldfit.diagnostics.budgets import energy_budget as energy_budget
from fieldfit.diagnostics.budgets import tensors as tensors
from fieldfit.diagnostics.budgets import term_shares as term_shares
from fieldfit.diagnostics.indices import error_indices as error_indices
from fieldfit.diagnostics.kernels import kernels as kernels
from fieldfit.diagnostics.long_run import Stability as Stability
from fieldfit.diagnostics.long_run import long_run_statistics as long_run_statistics
from fieldfit.diagnostics.long_run import stability as stability
from fieldfit.diagnostics.matrices import input_matrix as input_matrix
from fieldfit.diagnostics.matrices import noise_covariance as noise_covariance
from fieldfit.diagnostics.matrices import operator as operator
from fieldfit.diagnostics.matrices import propagator as propagator
from fieldfit.diagnostics.patterns import expected_error as expected_error
from fieldfit.diagnostics.patterns import optimal_growth as optimal_growth
from fieldfit.diagnostics.patterns import oscillation_patterns as oscillation_patterns
from fieldfit.diagnostics.response import forced_response as forced_response
from fieldfit.diagnostics.response import required_forcing as required_forcing
from fieldfit.diagnostics.sensors import between_sensors as between_sensors
from fieldfit.diagnostics.sensors import place_sensors as place_sensors
from fieldfit.diagnostics.tau import tau_test as tau_test
from fieldfit.diagnostics.trapping import TrappingRegion as TrappingRegion
from fieldfit.diagnostics.trapping import trapping_region as trapping_region

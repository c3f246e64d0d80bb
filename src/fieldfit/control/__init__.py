"""A model that takes inputs, inside a controller: steps, responses, linearisation and updates."""

from fieldfit.control.responses import frequency_response, linearize, step_response
from fieldfit.control.stepper import Stepper
from fieldfit.control.updating import update

__all__ = ["Stepper", "frequency_response", "linearize", "step_response", "update"]

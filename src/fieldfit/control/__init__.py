"""A model that takes inputs, inside a controller: steps, responses, linearisation and updates."""

from fieldfit.control.responses import frequency_response as frequency_response
from fieldfit.control.responses import linearize as linearize
from fieldfit.control.responses import step_response as step_response
from fieldfit.control.stepper import Stepper as Stepper
from fieldfit.control.updating import update as update

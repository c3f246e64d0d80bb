"""Reference simulators that make data, and input signals for planning an experiment.

They share no integrator with the fitted models, so they can serve as independent truth.
"""

from fieldfit.systems.chaos import kuramoto_sivashinsky, lorenz63, lorenz96
from fieldfit.systems.climate import ocean
from fieldfit.systems.radiation import crystal, wafer
from fieldfit.systems.rod import CatalyticRod, catalytic_rod
from fieldfit.systems.signals import multisine, prbs, steps

__all__ = [
    "CatalyticRod",
    "catalytic_rod",
    "crystal",
    "kuramoto_sivashinsky",
    "lorenz63",
    "lorenz96",
    "multisine",
    "ocean",
    "prbs",
    "steps",
    "wafer",
]

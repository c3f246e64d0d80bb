"""The methods by name, and the classes that a model file may hold. A new method is added here."""

from fieldfit.methods.automatic import Automatic
from fieldfit.methods.autoregressive import Autoregressive
from fieldfit.methods.delay_map import DelayMap
from fieldfit.methods.flow import Flow
from fieldfit.methods.linear import Linear, LinearMap
from fieldfit.methods.mean import Mean
from fieldfit.methods.polynomial import Polynomial
from fieldfit.numerics.ensemble import Noise
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.genetic import Genetic

METHODS: dict[str, type] = {
    "automatic": Automatic,
    "mean": Mean,
    "linear": Linear,
    "autoregressive": Autoregressive,
    "polynomial": Polynomial,
}

SAVED: tuple[type, ...] = (
    *METHODS.values(),
    DelayMap,
    Expansion,
    Flow,
    Genetic,
    LinearMap,
    Noise,
)

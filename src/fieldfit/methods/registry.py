"""The methods by name, and the classes that a model file may hold. A new method is added here."""

from fieldfit.methods.automatic import Automatic
from fieldfit.methods.autoregressive import Autoregressive
from fieldfit.methods.delay_map import DelayMap
from fieldfit.methods.flow import Flow
from fieldfit.methods.flow_fits import EvolvedFlow
from fieldfit.methods.linear import Linear, LinearMap
from fieldfit.methods.mean import Mean
from fieldfit.methods.polynomial import Polynomial
from fieldfit.methods.volterra import Volterra
from fieldfit.methods.volterra_series import VolterraSeries
from fieldfit.numerics.ensemble import Noise
from fieldfit.numerics.expansion import Expansion
from fieldfit.numerics.filters import FilterBank
from fieldfit.numerics.genetic import Genetic

METHODS: dict[str, type] = {
    "automatic": Automatic,
    "mean": Mean,
    "linear": Linear,
    "autoregressive": Autoregressive,
    "polynomial": Polynomial,
    "volterra": Volterra,
}

SAVED: tuple[type, ...] = (
    *METHODS.values(),
    DelayMap,
    EvolvedFlow,
    Expansion,
    FilterBank,
    Flow,
    Genetic,
    LinearMap,
    Noise,
    VolterraSeries,
)

from . import control as control
from . import diagnostics as diagnostics
from . import systems as systems
from .data.read import read as read
from .data.region import Region as Region
from .data.write import write as write
from .errors import DataError as DataError
from .errors import DivergenceError as DivergenceError
from .errors import ExtrapolationWarning as ExtrapolationWarning
from .fitting import fit as fit
from .methods.automatic import Automatic as Automatic
from .methods.autoregressive import Autoregressive as Autoregressive
from .methods.linear import Linear as Linear
from .methods.mean import Mean as Mean
from .methods.polynomial import Polynomial as Polynomial
from .methods.volterra import Volterra as Volterra
from .model import Model as Model
from .model import load as load
from .numerics.genetic import Genetic as Genetic
from .reporting import plots as plots
from .reporting.page import report as report
from .validation.skill import Skill as Skill
from .validation.validate import validate as validate

__version__: str

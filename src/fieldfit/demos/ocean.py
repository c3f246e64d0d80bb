"""The main job on a toy ocean: fit with no settings, forecast, and score on unseen years."""

from fieldfit.data.region import Region
from fieldfit.data.write import PathLike
from fieldfit.reporting.page import report
from fieldfit.systems import ocean
from fieldfit.validation.validate import validate

NINO34 = Region(lat=(-5, 5), lon=(190, 240))


def run(path: PathLike) -> str:
    """Fit the first 36 of 54 simulated years, and forecast the rest."""
    data = ocean(years=54, rng=0).sel(lat=slice(-65, 65))
    skill = validate(data, target=NINO34, horizon=12, members=19)
    model = skill.models[-1]
    report(model, path, data=data, skill=skill)
    return (
        "Simulated 54 years of monthly sea temperature, and fitted the first 36 with no method "
        "given.\nThe target is El Niño's region in the tropical Pacific.\n\n"
        f"{model.summary()}\n\n{skill.summary()}"
    )

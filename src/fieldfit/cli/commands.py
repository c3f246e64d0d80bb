"""The commands. Each returns what to print."""

import warnings
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

import fieldfit as ff
from fieldfit import progress
from fieldfit.cli.options import Aim, Reading, Settings, Words, literal
from fieldfit.errors import DataError

app = App(
    name="fieldfit",
    help="Small models that forecast, simulate and explain a field, fitted to its record.",
    version=ff.__version__,
    result_action="return_value",
)

Output = Annotated[Path, Parameter(name=["--output", "-o"])]
Flag = Annotated[bool, Parameter(negative="")]
Seed = Annotated[int | None, Parameter(name=["--rng", "--seed"])]
_AIM, _SETTINGS, _READING = Aim(), Settings(), Reading()
_SHOWN_COEFFICIENTS = 60


@app.command(sort_key=0)
def demo(
    name: Literal["ocean", "lorenz", "rod"] = "ocean",
    /,
    *,
    report: Annotated[Path | None, Parameter(name=["--report", "--output", "-o"])] = None,
) -> str:
    """Simulate a field, fit it, forecast it, print the skill and write a report.

    Parameters
    ----------
    name
        A toy ocean, Haupt's Lorenz experiment, or the catalytic rod of Zhang et al.
    report
        Where to write the report; by default, fieldfit-demo-NAME.html.
    """
    from fieldfit.demos import run_demo

    return run_demo(name, report or Path(f"fieldfit-demo-{name}.html"))


@app.command(sort_key=1)
def fit(
    *files: str,
    output: Output,
    report: Path | None = None,
    aim: Aim = _AIM,
    settings: Settings = _SETTINGS,
    reading: Reading = _READING,
) -> str:
    """Fit a model to a record, and save it.

    Parameters
    ----------
    files
        The record. Files that continue one another are joined; others are separate runs.
    output
        The model file to write.
    report
        An HTML report to write as well.
    """
    _check_outputs(files, output, report)
    method = settings.build()
    with reading.cluster():
        runs = reading.read(files)
        keywords = aim.keywords(runs)
        model = ff.fit(runs, method, **keywords)
        model.save(output)
        if report is not None:
            ff.report(model, report, data=runs, skill=_skill_if_possible(runs, method, keywords))
    small = model.coefficients.values.astype(bool).sum() <= _SHOWN_COEFFICIENTS
    written = " and ".join(str(path) for path in (output, report) if path)
    return "\n\n".join([model.summary(), *[model.equations()] * int(small), f"Wrote {written}"])


@app.command(sort_key=2)
def forecast(
    model: Path,
    /,
    *files: str,
    steps: int,
    output: Output,
    starts: Words = None,
    inputs: str | None = None,
    members: int = 0,
    rng: Seed = None,
    anomalies: Flag = False,
    reading: Reading = _READING,
) -> str:
    """Forecast from the end of a history, or from times within it.

    Parameters
    ----------
    model
        A model file.
    files
        The history.
    steps
        How far ahead.
    output
        The file to write: .nc, .csv or .zarr.
    starts
        Times in the history; by default its last.
    inputs
        A file of the inputs for the steps after the history.
    members
        The size of the ensemble; with 0 there is no noise.
    rng
        A seed for the noise.
    anomalies
        Leave out the mean and the seasonal cycle.
    """
    from fieldfit.numerics.compiled import interpreting

    fitted = _load(model, [*files, inputs], output)
    with reading.cluster(), interpreting():
        result = fitted.forecast(
            reading.read(files, resample_to=fitted.encoding.clock),
            steps,
            starts=starts,
            inputs=_planned(fitted, inputs, reading),
            members=members,
            rng=rng,
            anomalies=anomalies,
        )
        return _write(result, output)


@app.command(sort_key=3)
def simulate(
    model: Path,
    /,
    *files: str,
    output: Output,
    steps: int | None = None,
    inputs: str | None = None,
    members: int = 0,
    rng: Seed = None,
    anomalies: Flag = False,
    reading: Reading = _READING,
) -> str:
    """Run a model freely.

    Parameters
    ----------
    model
        A model file.
    files
        A history to continue; by default the training data.
    output
        The file to write: .nc, .csv or .zarr.
    steps
        How many samples; by default one for each row of the inputs.
    inputs
        A file of the inputs for the steps to come.
    members
        How many noisy runs; with 0, one without noise.
    rng
        A seed for the noise.
    anomalies
        Leave out the mean and the seasonal cycle.
    """
    from fieldfit.numerics.compiled import interpreting

    fitted = _load(model, [*files, inputs], output)
    with reading.cluster(), interpreting():
        result = fitted.simulate(
            reading.read(files, resample_to=fitted.encoding.clock) if files else None,
            steps,
            inputs=_planned(fitted, inputs, reading),
            members=members,
            rng=rng,
            anomalies=anomalies,
        )
        return _write(result, output)


@app.command(sort_key=4)
def validate(
    *files: str,
    split: str | None = None,
    folds: int = 1,
    members: int = 39,
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    report: Path | None = None,
    aim: Aim = _AIM,
    settings: Settings = _SETTINGS,
    reading: Reading = _READING,
) -> str:
    """Fit to the earlier part of a record, and score forecasts of the rest.

    Parameters
    ----------
    files
        The record.
    split
        The share to train on (by default two thirds), or the first time to hold out.
    folds
        Into how many parts the rest is cut, each with a new fit to all that is earlier.
    members
        The size of the ensembles.
    output
        A file for the scores: .csv for those by lead, .nc or .zarr for months and maps too.
    report
        An HTML report to write.
    """
    from fieldfit.data.write import check_format

    _check_outputs(files, output, report)
    only_by_lead = output is not None and check_format(output) == ".csv"
    with reading.cluster():
        runs = reading.read(files)
        keywords = aim.keywords(runs) | ({} if split is None else {"split": literal(split)})
        skill = ff.validate(runs, settings.build(), folds=folds, members=members, **keywords)
        if output is not None:
            ff.write(skill.scores if only_by_lead else skill.to_dataset(), output)
        if report is not None:
            ff.report(skill.models[-1], report, data=runs, skill=skill)
    return f"{skill.models[-1].method}\n{skill.summary()}"


@app.command(sort_key=5)
def explain(
    model: Path,
    /,
    *,
    report: Annotated[Path | None, Parameter(name=["--report", "--output", "-o"])] = None,
) -> str:
    """Say what a model is, how it was chosen and whether it is stable.

    Parameters
    ----------
    model
        A model file.
    report
        An HTML report to write, with pictures.
    """
    from fieldfit.reporting.text import explanation

    _check_outputs([model], report)
    fitted = ff.load(model)
    if report is None:
        return f"{explanation(fitted)}\n\nFor pictures, add --report report.html"
    ff.report(fitted, report)
    return f"{explanation(fitted)}\n\nWrote {report}"


def _check_outputs(sources: Any, *outputs: Path | None) -> None:
    """Refuse before the work, not after it."""
    from fieldfit.data.write import check_target

    wanted = [path for path in outputs if path is not None]
    if len({path.resolve() for path in wanted}) < len(wanted):
        raise DataError(f"Two outputs are both {wanted[0]}. Give each its own name.")
    for path in wanted:
        check_target(path, filter(None, sources))


def _load(model: Path, sources: list[Any], output: Path) -> "ff.Model":
    from fieldfit.data.write import check_format

    check_format(output)
    _check_outputs([model, *sources], output)
    return ff.load(model)


def _planned(model: "ff.Model", path: str | None, reading: Reading) -> Any:
    """The inputs to come, read like the history but from all their times."""
    if path is None:
        return None
    return reading.read([path], resample_to=model.encoding.clock, variables=None, period=None)


def _skill_if_possible(runs: Any, method: Any, keywords: dict[str, Any]) -> Any:
    """A record can be long enough to fit, and too short to spare a third."""
    try:
        return ff.validate(runs, method, **keywords)
    except (DataError, ff.DivergenceError) as error:
        warnings.warn(f"The report has no independent validation. {error}", stacklevel=1)
        return None


def _write(result: Any, output: Path) -> str:
    progress.advance("Writing")
    ff.write(result, output)
    return f"Wrote {output} ({', '.join(f'{dim}: {size}' for dim, size in result.sizes.items())})"

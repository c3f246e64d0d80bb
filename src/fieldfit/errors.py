"""The errors and the warning that fieldfit gives its users."""

from numbers import Integral


class DataError(ValueError):
    """The data or the settings can't be used. The message gives the cause and the remedy."""


class DivergenceError(ArithmeticError):
    """A run left all bounds.

    Attributes
    ----------
    step
        The step that could not be completed, counted from 1.
    run
        Which of several starts diverged, counted from 0.
    """

    def __init__(self, message: str, step: int = 0, run: int = 0) -> None:
        super().__init__(message)
        self.step = step
        self.run = run


class ExtrapolationWarning(UserWarning):
    """Inputs leave the range that the model was trained on."""


def check_count(name: str, value: object, least: int = 1, most: float = float("inf")) -> None:
    """Refuse an argument that is not a whole number within bounds."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        bounds = f"of at least {least}" if most == float("inf") else f"from {least} to {most:,}"
        raise DataError(f"{name}={value!r}: give a whole number {bounds}.")

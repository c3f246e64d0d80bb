"""The errors and the warning that fieldfit gives its users."""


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

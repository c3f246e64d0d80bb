"""The `fieldfit` command. It mirrors the library and holds no logic of its own."""

from fieldfit.cli.terminal import main

__all__ = ["main"]

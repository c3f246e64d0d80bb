"""`python -m fieldfit` is the `fieldfit` command."""

from fieldfit.cli import main

main()

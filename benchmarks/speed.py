"""Time fieldfit beside its peers and the machine's limits, and print Markdown tables.

    pip install ".[peers,test]"
    python benchmarks/speed.py [PART ...] [--scratch FOLDER]

All parts take about 20 minutes, and `store` needs 8 GB of disk. Run nothing else meanwhile.
"""

import argparse
import functools
import tempfile
import warnings

import speed_commands
import speed_diagnostics
import speed_driven
import speed_dynamics
import speed_features
import speed_fields
import speed_files

import fieldfit as ff


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help="the parts to run; by default all")
    parser.add_argument("--scratch", help="where to put temporary files")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ff.ExtrapolationWarning)
    with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        parts = {
            "limits": speed_features.limits,
            "fits": speed_dynamics.fits,
            "runs": speed_dynamics.free_runs,
            "ensembles": speed_dynamics.ensembles,
            "field": speed_fields.in_memory,
            "growth": speed_fields.growth,
            "store": functools.partial(speed_fields.out_of_memory, folder),
            "seasonal": speed_features.seasonal_hindcast,
            "driven": speed_driven.beside_sysidentpy,
            "control": speed_driven.control,
            "diagnostics": speed_diagnostics.diagnostics,
            "files": functools.partial(speed_files.files, folder),
            "genetic": speed_features.genetic,
            "features": functools.partial(speed_features.features, folder),
            "simulators": speed_features.simulators,
            "start-up": functools.partial(speed_commands.start_up, folder),
            "commands": functools.partial(speed_commands.commands, folder),
        }
        for name in set(options.parts) - set(parts):
            parser.error(f"there is no part {name!r}; choose from {', '.join(parts)}")
        for name in options.parts or parts:
            parts[name]()


if __name__ == "__main__":
    main()

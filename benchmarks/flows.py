"""Quadratic models of real flows: free runs on held-out data.

    python benchmarks/flows.py DATA [--split 0.6] [--other-sizes] [--only wake]

DATA is the folder that holds `flow/`. Each model is fitted to the first part of a record and runs
freely from its last sample, for 11 times the length of the rest.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.io

import fieldfit as ff


def cases(folder: Path, other_sizes: bool = False) -> Iterator[tuple[str, np.ndarray, float]]:
    """Each case's name, mode amplitudes (samples, modes) and time step."""
    sizes = (4, 6, 8) if other_sizes else (3, 5, 7, 9)
    wake = np.loadtxt(folder / "vonKarman_a.dat")[:, 1:]
    noise = 0.01 * wake.std(axis=0) * np.random.default_rng(0).standard_normal(wake.shape)
    for name, record in (("wake, Re 100", wake), ("noisy wake, Re 100", wake + noise)):
        for size in sizes:
            yield name, record[:, [*range(size - 1), -1]], 0.1
    slow = scipy.io.loadmat(folder / "wake_re70.mat")["PODTraj"][0, 1].T
    for size in (4, 7, 12) if other_sizes else (3, 5, 9, 15):
        yield "wake, Re 70", slow[:, np.argsort(-slow.var(axis=0))[:size]], 0.2
    plasma = np.loadtxt(folder / "plasmaphysics_example_trajectories.txt")[:, 1:]
    for size in sizes:
        yield "plasma", plasma[:, :size], 1.0
    layer = np.load(folder / "boundary_layer_l100_t120_a60.npz")
    for size in sizes:
        yield "boundary layer", layer["data"][:, :size], float(layer["dt"])


def judge(model: ff.Model, train: np.ndarray, test: np.ndarray) -> tuple[float, float]:
    """The run's error, and its last stretch's amplitude over the data's; inf if it blows up."""
    try:
        run = model.simulate(steps=11 * len(test)).to_dataarray().values.squeeze()
    except ff.DivergenceError:
        return np.inf, np.inf
    run = run if len(run) > run.shape[1] else run.T
    if np.abs(run).max() > 100 * np.abs(train).max():
        return np.inf, np.inf
    spread = np.linalg.norm(test - test.mean(axis=0))
    last = run[-len(test) :]
    error = np.linalg.norm(run[: len(test)] - test) / spread
    return error, np.linalg.norm(last - last.mean(axis=0)) / spread


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", type=float, default=0.6, help="the share that is fitted")
    parser.add_argument("--other-sizes", action="store_true", help="other numbers of modes")
    parser.add_argument("--only", default="", help="a part of the names of the records to run")
    options = parser.parse_args()

    print("| Record | Modes | Error | Amplitude | CPU seconds | Chosen |\n" + "| --- " * 6 + "|")
    results = []
    for name, record, step in cases(options.data / "flow", options.other_sizes):
        if options.only not in name:
            continue
        train, test = np.split(record, [int(options.split * len(record))])
        began = time.process_time()
        model = ff.fit(train, ff.Polynomial(), dt=step)
        seconds = time.process_time() - began
        error, amplitude = judge(model, train, test)
        results.append((error, amplitude))
        figures = f"{record.shape[1]} | {error:.3f} | {amplitude:.2f} | {seconds:.1f}"
        print(f"| {name} | {figures} | {model.method} |", flush=True)
    errors, amplitudes = np.array(results).T
    print(
        f"\nOf {len(errors)}: {np.isinf(errors).sum()} blow up, "
        f"{np.sum((amplitudes >= 0.5) & (amplitudes <= 2))} keep their amplitude, "
        f"{np.sum(errors < 0.5)} have an error under 0.5. The median is {np.median(errors):.3f}."
    )


if __name__ == "__main__":
    main()

"""Timing and printing that the speed benchmarks share."""

import subprocess
import sys
import time

PATIENCE = 2.0


def best_time(work, repeats=7):
    """The least wall time of `work`, after a call that warms it up. Slow work is timed once."""
    times = []
    while len(times) < repeats and (len(times) < 2 or sum(times) < PATIENCE):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
        if times[0] > 5 * PATIENCE:
            break
    return min(times)


def command(*arguments, env=None):
    """Run `fieldfit` in a process of its own."""
    line = [sys.executable, "-m", "fieldfit", *map(str, arguments)]
    subprocess.run(line, check=True, stdout=subprocess.DEVNULL, env=env)


def seconds(value):
    """A time with three digits and a handy unit."""
    return f"{value:.3g} s" if value >= 1 else f"{value * 1e3:.3g} ms"


def heading(title):
    """Begin a table of `row`s."""
    print(f"\n## {title}\n\n| Work | fieldfit | Against | Its time | Its time / ours | Note |")
    print("| --- | --- | --- | --- | --- | --- |", flush=True)


def row(work, ours, peer="", theirs=None, note=""):
    """One comparison, as a line of a Markdown table."""
    other = ("", "") if theirs is None else (seconds(theirs), f"{theirs / ours:.3g}")
    print("|", " | ".join([work, seconds(ours), peer, *other, note]), "|", flush=True)


def named(*calls):
    """Partial calls by the names of their functions."""
    return {f"`{call.func.__name__}`": call for call in calls}


def by_size(title, cases):
    """A table of our times. `cases` maps each size's name to its work, as {name: call}."""
    times = [{work: best_time(call, 3) for work, call in case.items()} for case in cases.values()]
    print(f"\n## {title}\n\n| Work | {' | '.join(cases)} |\n|{' --- |' * (len(cases) + 1)}")
    for work in times[0]:
        print(f"| {work} | {' | '.join(seconds(each[work]) for each in times)} |", flush=True)

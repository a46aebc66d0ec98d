"""Running a benchmark's jobs, and keeping their rows in benchmarks/results."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd

from advcost.torch_state import get_default_device, has_bfloat16
from advcost_study.distributed import describe_machine

Row = dict[str, object]


def run(title: str, *jobs: Callable[[], Iterator[Row]]) -> None:
    """Each job that the command line names, or else all, writes <title>/<job>.<device>.csv."""
    named, device = {job.__name__: job for job in jobs}, get_default_device()
    parser = argparse.ArgumentParser()
    parser.add_argument("--jobs", nargs="+", choices=list(named), default=list(named))
    facts, kind = describe_machine(device), device.type
    kind += "-bf16" * (kind == "cpu" and has_bfloat16(device))
    machine = {"device": facts["device"], "bfloat16": has_bfloat16(device)} | facts["versions"]
    for name in parser.parse_args().jobs:
        path, rows = Path(__file__).parent / "results" / title / f"{name}.{kind}.csv", []
        for row in named[name]():
            print(*row.values(), sep=" | ", flush=True)
            rows.append(row | machine)
        path.parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(rows).to_csv(path, index=False, lineterminator="\n")

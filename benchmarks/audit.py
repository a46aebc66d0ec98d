"""`advcost audit`, as typed."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

from runner import Row, run

import advcost
from advcost_study import commands
from advcost_study.report.tables import write_costs

HERE, WORK = Path(__file__).parent, Path("scratch/benchmarks/audits").resolve()
FEW_QUERIES = "--queries", 40  # for audits whose checklist is not being measured
RELEASE = "07b8966"


def time_command(*words: object, library: Path | None = None) -> float:
    began, path = time.perf_counter(), {"PYTHONPATH": str(library)} if library else {}
    command = [sys.executable, "-m", "advcost", *map(str, words)]
    subprocess.run(command, check=True, env=os.environ | path)
    return round(time.perf_counter() - began, 1)


def prepare_inputs(
    name: str, factory: str, costs: advcost.CostMatrix, eps: str, paths: list[Path]
) -> tuple[list[object], Path, Path]:
    """The options that every command shares, the model's weights, and a table of `paths`."""
    commands.train(HERE / "params.yaml", [name])
    study = advcost.Study(HERE / "params.yaml")
    WORK.mkdir(parents=True, exist_ok=True)
    write_costs(costs, cost_file := WORK / f"{name}_costs.csv")
    table = WORK / f"{name}.csv"
    table.write_text("".join(f"{path.resolve()},{path.parent.name}\n" for path in paths))
    shared = ["--model", HERE / factory, "--costs", cost_file, "--eps", eps]
    size = study.get_dataset_config(name).image_side
    return [*shared, "--size", size], study.get_weights_path(name), table


def create_directory(name: str) -> Path:
    shutil.rmtree(WORK / name, ignore_errors=True)
    return WORK / name


def compare_with_release(name: str, factory: str) -> Iterator[Row]:
    """The two versions run at the same time, on one thread each."""
    paths = sorted(Path("data/raw/cifar100").glob("test/*/*"))
    paths = [path for index, path in enumerate(paths) if index % 100 < 7]
    costs = advcost.CostMatrix.read("data/costs/cifar100_graded.csv")
    shared, weights, table = prepare_inputs(name, factory, costs, "2/255", paths)
    subprocess.run(["git", "archive", "-o", WORK / "old.tar", RELEASE], check=True)
    shutil.unpack_archive(WORK / "old.tar", create_directory("old"), filter="data")
    command = "audit", *shared, "--weights", weights, "--images", table, "--out"

    def run_version(version: str, library: Path | None) -> Row:
        out = create_directory(f"{name}-{version}")
        seconds = time_command(*command, out, library=library)
        summary = json.loads((out / "summary.json").read_text("utf-8"))
        records = [advcost.Record.load(path).facts for path in out.glob("records/*.npz")]
        work = {key: sum(each.get(key, 0) for each in records) for key in ("passes", "queries")}
        rules = (out / "figures" / "rules.csv").read_text("utf-8").splitlines()[1:]
        worst = "; ".join(f"{row.split(',')[0]}: {row.split(',')[4]}" for row in rules)
        row = {"version": version, "seconds": seconds, "verdict": summary["verdict"]}
        return row | work | {"worst cases": worst}

    with patch.dict(os.environ, OMP_NUM_THREADS="1"), ThreadPoolExecutor() as pool:
        yield from pool.map(run_version, ["now", RELEASE], [None, WORK / "old" / "lib"])


def small_network() -> Iterator[Row]:
    return compare_with_release("plain_100", "networks.py:build_small_network")


def resnet18() -> Iterator[Row]:
    return compare_with_release("brief_resnet", "audited.py:build_resnet18")


def thousand_classes() -> Iterator[Row]:
    files = sorted(Path("data/raw/imagenet").resolve().glob("*/n*/*"))
    WORK.mkdir(parents=True, exist_ok=True)
    table, cost_file = WORK / "imagenet.csv", WORK / "imagenet_costs.csv"
    table.write_text("".join(f"{p},{p.parent.name}\n" for p in files[:: len(files) // 20][:20]))
    write_costs(advcost.CostMatrix.from_groups(1000, range(0, 1000, 10)), cost_file)
    command = "audit", "--model", "resnet50.a1_in1k", "--images", table, "--costs", cost_file
    seconds = time_command(
        *command, "--eps", "1/255", *FEW_QUERIES, "--out", out := create_directory("imagenet")
    )
    parts = {path.stem: advcost.Record.load(path).facts for path in sorted(out.glob("records/*"))}
    yield {"images": 20, "seconds": seconds} | {
        k: v["seconds"] for k, v in parts.items() if "seconds" in v
    }


if __name__ == "__main__":
    run("audit", small_network, resnet18, thousand_classes)

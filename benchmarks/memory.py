"""Peak memory of an attack, at a usual size and at ten times the EoT draws or the images.

Each case has a process of its own. The images are noise on disk, as their content does not matter.
"""

import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from advcost_audit import cli

CASES = [(2000, 1), (20_000, 1), (64, 25), (64, 250)]  # images, draws
SIDE = 32


def write_study(directory: Path) -> Path:
    """A streamed dataset, and an untrained noisy ResNet-20 with a run for each case."""
    generator = np.random.default_rng(0)
    for number in range(max(CASES)[0]):
        path = directory / "images" / "test" / str(number % 10) / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(generator.integers(0, 256, (SIDE, SIDE, 3), np.uint8)).save(path)
    attack = {"objective": "untargeted", "eps": "8/255", "steps": 2}
    model = {
        "train": {"dataset": "noise", "network": "cifar_resnet", "pni": {}},
        "attacks": {f"{n}_{eot}": attack | {"images": n, "eot": eot} for n, eot in CASES},
    }
    data = {"source": "folder", "path": "images", "size": SIDE, "stream": True}
    params = directory / "params.yaml"
    params.write_text(yaml.safe_dump({"datasets": {"noise": data}, "models": {"noisy": model}}))
    return params


def measure_megabytes(*command: str) -> int:
    cli.main(command)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def main() -> None:
    processes = ProcessPoolExecutor(1, max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as directory, processes as pool:
        params = f"--params={write_study(Path(directory))}"
        pool.submit(measure_megabytes, "train", params).result()
        for images, sample_count in CASES:
            peak = pool.submit(
                measure_megabytes, "attack", params, "--only", f"{images}_{sample_count}"
            ).result()
            print(f"| {images:,} | {sample_count} | {peak} |", flush=True)


if __name__ == "__main__":
    main()

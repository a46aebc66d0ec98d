"""`--certify`: the votes of the smoothed model, with and without an attack."""

from pathlib import Path

from torch import Tensor, nn

from advcost.arrays import Arrays
from advcost.engine import Engine
from advcost.search.attack import Search
from advcost.smoothing import GaussianNoise, count_votes
from advcost_audit.audit import Audit
from advcost_audit.findings import Findings
from advcost_study.shards import run_shards
from advcost_study.store import RecordStore, Result

IMAGE_COUNT, SAMPLE_COUNT = 300, 400


def store_votes(audit: Audit, store: RecordStore, sigma: float) -> None:
    """The record has `clean` and `attacked`, each [images, actions]."""
    engine, rule, seed = audit.engine, Findings(audit.out).calibrated_rule, audit.options.seed
    name = f"certificate_{sigma:g}"

    def compute(directory: Path) -> Result:
        noisy_model = nn.Sequential(GaussianNoise(sigma), engine.model)
        attacker = Engine(noisy_model, engine.profile.sample, batch_size=engine.batch_size)
        search = Search(attacker, audit.weighted_costs, rule, audit.threat, seed, brief=True)

        def attack(images: Tensor, labels: Tensor) -> Arrays:
            versions = {"clean": images, "attacked": search(images, labels).images}
            return {
                key: count_votes(engine, each, [rule], sigma, SAMPLE_COUNT)[:, 0]
                for key, each in versions.items()
            }

        metadata, arrays = run_shards(
            attack,
            audit.scored[:IMAGE_COUNT],
            [attacker, engine],
            directory,
            batch_count=1,
            parameters=audit.recipe["parameters"],
            title=name,
        )
        return metadata | {"sigma": sigma}, arrays

    path = audit.out / "records" / f"{name}.npz"
    store.get_or_compute(path, audit.recipe | {"run": name}, compute)

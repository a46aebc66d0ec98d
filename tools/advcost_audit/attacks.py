"""The audit's attacks, as resumable records. Each search builds on those before it."""

import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from torch import Tensor
from tqdm import tqdm

from advcost.arrays import Arrays
from advcost.checklist import BLACK_BOX_ATTACKS, evaluate_checklist
from advcost.costs import CostMatrix
from advcost.obfuscation import run_checklist_attacks
from advcost.search.attack import Search
from advcost_audit.audit import Audit
from advcost_audit.certification import store_votes
from advcost_audit.directory import EPS_FACTORS, is_finished
from advcost_audit.examples import compute_examples
from advcost_audit.findings import Findings
from advcost_audit.results import MOST_PROBABLE, Results, build_rules, calibrate_temperature
from advcost_loaders.images.image_set import ImageSet
from advcost_study.records import Record
from advcost_study.shards import (
    ShardFunction,
    measure_pass_seconds,
    run_shards,
    store_decisions,
    store_logits,
    sum_usage,
)
from advcost_study.store import RecordStore, Result

SAMPLE_COUNT = 16  # of a stochastic model: half select each image's attack, and half score it
SUBSET_SIZE = 300  # the checklist's images, and all that a model without gradients gets
SWEEP_SIZE = 150  # the images on which eps is varied
LOOK_SIZES = 40, 100  # after so many images, a black-box check stops if its outcome is clear
# For the runtime estimate:
PILOT_SIZE = 32
SEARCH_OVERHEAD = 1.5  # a search takes longer than its passes would in full batches
CHECKLIST_PASSES, EOT_PASSES, QUERIED_IMAGES = 40, 400, 120
type Steps = dict[str, Record]  # by attack name


def run_attacks(audit: Audit) -> None:
    """Write every record that is not there yet. `inputs.npz` says what the others mean."""
    store, sigma = RecordStore(audit.out), audit.options.certify
    if sigma or not is_finished(audit.out):
        with store.lock(audit.out / "records"):
            if not is_finished(audit.out):
                AttackRunner(audit, store).run_all()
            if sigma:
                store_votes(audit, store, sigma)
        shutil.rmtree(store.partial_directory, ignore_errors=True)


class AttackRunner:
    """Every attacked image is scored under every rule."""

    def __init__(self, audit: Audit, store: RecordStore) -> None:
        self.audit, self.store, self.engine = audit, store, audit.engine
        self.subset = audit.scored[:SUBSET_SIZE]
        self.limit = None if audit.has_gradients else SUBSET_SIZE
        calibration = self._run_step(
            "calibration",
            audit.calibration,
            lambda x, _: store_logits(self.engine, x, np.float32),
            "records",
        )
        self.temperature = round(
            calibrate_temperature(calibration["logits"], calibration["labels"]), 3
        )
        self.rules = build_rules(audit.weighted_costs, self.temperature)
        self.sample_count = SAMPLE_COUNT if self.engine.profile.is_stochastic else 1
        self.score = partial(
            store_decisions,
            self.engine,
            [*self.rules.values()],
            audit.weighted_costs,
            self.sample_count,
        )

    def run_all(self) -> None:
        print(
            f"Estimated time: {tqdm.format_interval(self._estimate_seconds())}",
            file=sys.stderr,
            flush=True,
        )
        choice = self._get_record("choice", self._choose_rules)
        larger_eps = scored = self._get_record(
            "scored", lambda: self._score_rules(choice.facts["rules"])
        )
        rules = self._collect_results(choice).select_finalists(scored.facts["rules"])
        for name in EPS_FACTORS:
            larger_eps = self._get_record(
                name, partial(self._sweep_eps, name, rules, scored, larger_eps)
            )
        self._get_record("checklist", self._run_checklist)
        self._get_record("inputs", self._describe_inputs)
        self._get_record(
            "examples",
            lambda: compute_examples(Findings(self.audit.out), self.audit, self.build_search),
        )

    def _get_record(self, name: str, compute: Callable[[], Result]) -> Record:
        path, recipe = self.audit.out / "records" / f"{name}.npz", self.audit.recipe | {"run": name}
        return self.store.get_or_compute(path, recipe, lambda _: compute())

    def _run_step(
        self,
        name: str,
        images: ImageSet,
        function: ShardFunction,
        subdirectory: str = "partial",
        **bounds: Tensor,
    ) -> Record:
        def compute(directory: Path) -> Result:
            metadata, arrays = run_shards(
                function,
                images,
                [self.engine],
                directory,
                batch_count=self.engine.search_batch_count,
                parameters=self.audit.recipe["parameters"],
                title=name,
                per_image_arguments=bounds,
            )
            return {"eps_255": round(255 * self.audit.threat.eps, 6)} | metadata, arrays

        path = self.audit.out / subdirectory / f"{name}.npz"
        return self.store.get_or_compute(path, self.audit.recipe | {"run": name}, compute)

    def build_search(self, rule: str | None, eps_factor: float = 1, brief: bool = False) -> Search:
        """Against a rule or, with none, for any misclassification."""
        options, threat = self.audit.options, self.audit.threat.scale(eps_factor)
        costs = (
            self.audit.weighted_costs
            if rule
            else CostMatrix.zero_one(self.engine.profile.class_count)
        )
        return Search(
            self.engine,
            costs,
            self.rules[rule or MOST_PROBABLE],
            threat,
            options.seed,
            options.queries,
            brief,
        )

    def _collect_results(self, *records: Record) -> Results:
        count = min(len(record["labels"]) for record in records)
        decisions = np.concatenate([record["decisions"][:count] for record in records], axis=1)
        return Results(
            self.audit.weighted_costs, self.rules, decisions, records[0]["labels"][:count]
        )

    def _run_clean(self, name: str, images: ImageSet) -> Steps:
        return {"clean": self._run_step(f"{name} clean", images, lambda x, y: self.score([x], y))}

    def _run_search(
        self,
        name: str,
        images: ImageSet,
        rule: str | None,
        steps: Steps,
        eps_factor: float = 1,
        upper_bound: Record | None = None,
    ) -> Record:
        """It seeks only costs above those in `steps`, and up to those in `upper_bound`."""
        search, bounds = self.build_search(rule, eps_factor, brief=name != "scored"), {}
        for bound, records in (
            ("floor", [*steps.values()]),
            ("ceiling", [upper_bound] if upper_bound else []),
        ):
            if records and not self.engine.profile.is_stochastic:
                results = self._collect_results(*records)
                costs = results.get_costs(rule) if rule else results.errors
                bounds[bound] = search.direct.margins.costs.new_tensor(
                    costs.image_means[: len(images)]
                )

        def attack(x: Tensor, labels: Tensor, **bounds: Tensor) -> Arrays:
            return self.score([search(x, labels, **bounds).images], labels)

        return self._run_step(f"{name} {rule or 'accuracy'}", images, attack, "partial", **bounds)

    def _merge_steps(self, steps: Steps, rules: list[str]) -> Result:
        first, results = steps["clean"], self._collect_results(*steps.values())
        metadata = (
            first.facts | sum_usage([*steps.values()]) | {"attacks": list(steps), "rules": rules}
        )
        return metadata, {
            "decisions": results.decisions,
            "labels": first["labels"][: len(results.labels)],
        }

    def _choose_rules(self) -> Result:
        """The attacks so far bound each rule's cost from below, so only the best are searched."""
        images = self.audit.calibration[: self.limit]
        steps, pending = self._run_clean("choice", images), list(self.rules)[:2]
        while pending:
            steps[f"aimed at {pending[0]}"] = self._run_search("choice", images, pending[0], steps)
            candidates = self._collect_results(*steps.values()).select_candidates()
            pending = [rule for rule in [*pending, *candidates] if f"aimed at {rule}" not in steps]
        finalists = self._collect_results(*steps.values()).select_finalists(candidates)
        return self._merge_steps(steps, [r for r in self.rules if r in (MOST_PROBABLE, *finalists)])

    def _score_rules(self, rules: list[str]) -> Result:
        images = self.audit.scored[: self.limit]
        steps = self._run_clean("scored", images)
        for rule in [*reversed(rules), *([None] if len(self.rules) > 1 else [])]:
            steps[f"aimed at {rule or 'accuracy'}"] = self._run_search(
                "scored", images, rule, steps
            )
        return self._merge_steps(steps, rules)

    def _sweep_eps(self, name: str, rules: list[str], scored: Record, larger_eps: Record) -> Result:
        factor, first = EPS_FACTORS[name], scored.truncate(SWEEP_SIZE)
        clean_arrays = first.arrays | {"decisions": first["decisions"][:, :1]}
        steps = {"clean": Record({}, first.facts | sum_usage([]), clean_arrays)}
        for rule in rules:
            known, upper_bound = (
                (steps | {"scored": scored}, None) if factor > 1 else (steps, larger_eps)
            )
            steps[f"aimed at {rule}"] = self._run_search(
                name, self.subset[:SWEEP_SIZE], rule, known, factor, upper_bound
            )
        return self._merge_steps(steps, rules)

    def _run_checklist(self) -> Result:
        """The black-box checks may stop at any look, so their intervals are widened for all."""
        options, size = self.audit.options, len(self.subset)
        ends = [*LOOK_SIZES, size] if size >= 1.5 * LOOK_SIZES[-1] else [size]
        parts, finished = list[Record](), set[str]()
        run_checks = partial(
            run_checklist_attacks, self.engine, None, threat=self.audit.threat, skip=finished
        )

        def attack(images: Tensor, labels: Tensor) -> Arrays:
            accuracies, attacked = run_checks(
                images, labels, queries=options.queries, seed=options.seed
            )
            return accuracies | self.score(attacked, labels)

        for start, end in zip([0, *ends], ends, strict=False):
            parts.append(self._run_step(f"checklist {end}", self.subset[start:end], attack))
            arrays = {
                name: np.concatenate([part[name] for part in parts if name in part.arrays])
                for name in parts[0].arrays
            }
            outcomes = {
                check.name: check.outcome for check in evaluate_checklist(arrays, len(ends)).checks
            }
            finished |= {
                run for name, run in BLACK_BOX_ATTACKS.items() if outcomes[name] != "unclear"
            }
        metadata = parts[0].facts | sum_usage(parts) | {"looks": len(ends)}
        del metadata["ids"]
        return metadata, arrays

    def _describe_inputs(self) -> Result:
        audit = self.audit
        arrays: Arrays = {
            "costs": audit.costs.values,
            "priced": audit.weighted_costs.values,
            "ids": audit.scored.ids,
        }
        return audit.describe_inputs() | {"temperature": self.temperature}, arrays

    def _estimate_seconds(self) -> float:
        """From the passes that a search needs on a few images, and the time of one pass."""
        engine, audit, search = self.engine, self.audit, self.build_search([*self.rules][:2][-1])
        with engine.activate(0):
            images, labels = audit.calibration[:PILOT_SIZE].to_tensors(engine.device, engine.dtype)
            engine.passes = engine.queries = 0
            search(images, labels)
        search_passes = (engine.passes + engine.queries / 2) / len(images) + 3 * self.sample_count
        # The searches per image in each step, which are fewer with only one rule.
        choice, scored, sweep = (5, 3, 3) if len(self.rules) > 1 else (1, 1, 1.5)
        search_count: float = choice * len(audit.calibration[: self.limit]) + scored * len(
            audit.scored[: self.limit]
        )
        search_count += sweep * len(self.subset[:SWEEP_SIZE])
        passes = len(self.subset) * (
            CHECKLIST_PASSES + (EOT_PASSES if engine.profile.is_stochastic else 0)
        )
        query_count = len(self.subset[:QUERIED_IMAGES]) * audit.options.queries
        total_passes = SEARCH_OVERHEAD * search_passes * search_count + passes + query_count / 2
        return total_passes * measure_pass_seconds(engine, audit.scored)

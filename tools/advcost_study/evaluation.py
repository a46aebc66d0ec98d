"""From a run's configuration to its record."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from advcost.arrays import Arrays, softmax, to_array
from advcost.costs import CostMatrix, DecisionRule
from advcost.engine import CHUNK_BATCH_COUNT, Engine
from advcost.model_profile import SAMPLE_SIZE
from advcost.obfuscation import run_checklist_attacks
from advcost.objectives import OBJECTIVES, Objective, ObjectiveFunction, Untargeted, to_objective
from advcost.pgd_attack import PgdAttack
from advcost.pgd_loop import AttackResult, compute_gradient_agreement, compute_step_sizes
from advcost.pni import disable_noise
from advcost.search.attack import Search
from advcost.smoothing import GaussianNoise, count_votes
from advcost_study.config import OBJECTIVE_FIELDS, RunConfig, get_used_fields
from advcost_study.experiments.detectors import run_detectors, solve_accuracy
from advcost_study.experiments.inference import infer_costs
from advcost_study.experiments.spatial import search_grid
from advcost_study.experiments.zoo import WrappedModel
from advcost_study.records import Record
from advcost_study.shards import ShardFunction, run_shards, store_decisions, store_logits
from advcost_study.store import RecordStore, Result
from advcost_study.study import Study

EXAMPLE_COUNT = 4
type CustomObjective = Objective | ObjectiveFunction | None


class Evaluator:
    """Computes the records of one model, and shares engines between its runs."""

    def __init__(
        self,
        study: Study,
        model: str,
        batch_size: int | None = None,
        compiled: bool = False,
        keep_examples: bool = False,
    ) -> None:
        self.study, self.model, self.dataset = study, model, study.load_dataset(model, "test")
        self.batch_size, self.compiled, self.keep_examples = batch_size, compiled, keep_examples
        self.sigma = study.get_model_config(model).train.sigma
        self._engines: dict[tuple[object, ...], Engine] = {}
        if self.dataset.fingerprint != study.load(model).recipe["fingerprint"]:
            raise ValueError(
                f"The images have changed since {model} was trained. Restore them, "
                f"or run: {study.format_command('train', model)}"
            )

    @cached_property
    def _sample(self) -> Tensor:
        return self.dataset.get_split("test")[:SAMPLE_SIZE].to_tensor()

    def get_engine(
        self, model: str, run: RunConfig, without_noise: bool = False, sigma: float = 0
    ) -> Engine:
        """With `sigma`, the model adds Gaussian noise to its input. A `source` is never wrapped."""
        reduced = run.threat.allows_bfloat16(self._sample)
        wrapper = run.wrapper if model == self.model else None
        if (key := (model, without_noise, reduced, sigma, wrapper)) not in self._engines:
            network = self.study.network(model)
            if sigma:
                network = nn.Sequential(GaussianNoise(sigma), network)
            if wrapper:
                network = WrappedModel(network, wrapper.family, wrapper.strength)
            self._engines[key] = Engine(
                disable_noise(network) if without_noise else network,
                self._sample,
                total=min(len(self.dataset.get_split("test")), 1000),
                batch_size=self.batch_size,
                reduced=reduced,
                compiled=self.compiled,
            )
        return self._engines[key]

    def compute_record(
        self, name: str, store: RecordStore, path: Path, objective: CustomObjective = None
    ) -> Record:
        """`objective` replaces that of the run `name`."""
        run = self.study.get_run_config(self.model, name)
        recipe = self.study.build_recipe(self.model, name)
        recipe["fingerprint"] = self.dataset.fingerprint

        def compute(directory: Path) -> Result:
            images = self.study.load_split(self.model, run.split, run.images)
            defender = self.get_engine(self.model, run, run.mute == "both")
            sigma = self.sigma if run.smoothed and run.objective != "clean" else 0
            attacker = self.get_engine(run.source or self.model, run, run.mute != "nobody", sigma)
            is_checklist = run.objective in ("checklist", "detectors")
            stops_early = run.select == "misclassified" or run.objective == "clean"
            batch_count = CHUNK_BATCH_COUNT if stops_early and not run.smoothed else 1
            metadata, arrays = run_shards(
                self._make_shard_function(run, attacker, defender, images.classes, objective),
                images,
                [defender, attacker] if is_checklist else [attacker, defender],
                directory,
                batch_count=attacker.search_batch_count if run.is_search else batch_count,
                parameters=recipe["parameters"],
                title=f"{self.model}/{name}",
            )
            settings = {
                "eps_255": round(255 * (run.eps or 0), 6),
                "defenders": list(run.defenders or {}),
            }
            return settings | metadata, arrays

        return store.get_or_compute(path, recipe, compute)

    def _store_examples(self, engine: Engine, images: Tensor, attacked: Tensor) -> Arrays:
        """The first images before and after the attack, and their most probable classes."""
        if not self.keep_examples or attacked is images:
            return {}
        pairs = torch.stack([images[:EXAMPLE_COUNT], attacked[:EXAMPLE_COUNT]], 1)
        predictions = engine.compute_logits(pairs.flatten(0, 1)).argmax(1).view(-1, 2)
        return {"examples": pairs.cpu().numpy(), "seen": predictions.cpu().numpy()}

    def _make_shard_function(
        self,
        run: RunConfig,
        attacker: Engine,
        defender: Engine,
        classes: Sequence[str],
        objective: CustomObjective,
    ) -> ShardFunction:
        def measure_agreement(images: Tensor, labels: Tensor) -> Arrays:
            gradient = defender.make_gradient_function(Untargeted().compute_loss)
            cosines = compute_gradient_agreement(gradient, images, labels, labels)
            return {"agreement": cosines.cpu().numpy()}

        def run_checklist(images: Tensor, labels: Tensor) -> Arrays:
            attack = partial(
                run_checklist_attacks, defender, attacker if run.source else None, images, labels
            )
            accuracies, attacked = attack(
                threat=run.threat,
                queries=run.queries,
                seed=run.seed,
                step_count=run.steps,
                stop_early=False,
            )
            return accuracies | self._store_examples(defender, images, attacked[-1])

        if run.objective in ("agreement", "checklist"):
            return measure_agreement if run.objective == "agreement" else run_checklist
        if run.objective == "detectors":
            base = self.get_engine(self.model, replace(run, wrapper=None))
            return partial(run_detectors, defender, attacker if run.source else None, base, run)
        if run.objective == "exact_accuracy":
            return partial(solve_accuracy, defender, run)
        costs = run.costs.build_matrix(classes) if run.costs else CostMatrix.zero_one(classes)
        rules = [self.study.build_rule(self.model, each) for each in (run.defenders or {}).values()]
        if run.objective == "spatial":
            return partial(search_grid, defender, rules, costs, run)
        defender_costs = next((rule.costs for rule in rules if rule.costs), costs)
        attack = self._make_attack(run, attacker, costs, objective)

        def run_attack(images: Tensor, labels: Tensor) -> Arrays:
            snapshots: list[Tensor] = []

            def keep_snapshot(step: int, x: Tensor) -> None:
                if step in (run.snapshots or ()):
                    snapshots.append(x)

            result = (
                attack(images, labels, keep_snapshot) if run.snapshots else attack(images, labels)
            )
            arrays = {"blind": result.zero_gradient.cpu().numpy()}
            arrays |= self._store_examples(defender, images, result.images)
            if run.defenders is None:
                return arrays | store_logits(defender, result.images, np.float16)
            if run.smoothed:
                votes = count_votes(defender, result.images, rules, self.sigma, run.draws)
                return arrays | {"votes": votes.astype(np.min_scalar_type(run.draws))}
            attacked = snapshots or [result.images]
            return arrays | store_decisions(
                defender, rules, defender_costs, run.draws, attacked, labels
            )

        return run_attack

    def _infer_costs(self, engine: Engine, rule: DecisionRule, image_count: int) -> CostMatrix:
        """From the decisions of `rule` on held-out images. The attacker knows its temperature."""
        images = self.study.load_split(self.model, "holdout", image_count).to_tensor()
        with engine.activate(0):
            logits = to_array(engine.compute_logits(engine.to_device(images))).astype(np.float64)
        return infer_costs(softmax(logits, rule.temperature), rule.decide(logits))

    def _make_attack(
        self, run: RunConfig, engine: Engine, costs: CostMatrix, objective: CustomObjective
    ) -> Callable[..., AttackResult]:
        if run.objective == "clean":
            return lambda images, labels: AttackResult(images, torch.zeros_like(labels).bool())
        eps = run.eps or 0.0
        temperature = self.study.get_temperature(run.source or self.model, run.temperature)
        if run.is_search:
            rule = (
                DecisionRule.from_name(run.rule, costs, temperature)
                if run.costs
                else DecisionRule()
            )
            return Search(engine, costs, rule, run.threat, run.seed)
        if run.observed:
            costs = self._infer_costs(engine, DecisionRule(costs, temperature), run.observed)
        if objective is None:
            arguments = {"costs": costs, "temperature": temperature, "rule": run.rule}
            names = OBJECTIVE_FIELDS & get_used_fields(run.objective)
            objective = OBJECTIVES[run.objective](**{name: arguments[name] for name in names})
        step_size = None if run.step is None else run.step * eps
        step_sizes = compute_step_sizes(eps, run.steps, step_size, run.decay)
        repeats = run.restarts, run.eot, run.momentum
        return PgdAttack(
            engine,
            to_objective(objective),
            run.threat,
            step_sizes,
            *repeats,
            select=run.select,
            seed=run.seed,
        )

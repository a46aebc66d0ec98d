"""The schema of a parameter file's models and runs. docs/pipeline.md explains each field."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import StrictInt

from advcost.costs import CostMatrix
from advcost.objectives import OBJECTIVES
from advcost.threat import ThreatModel, build_threat
from advcost.validation import check_choice, check_count, parse_fraction
from advcost_loaders.files import hash_file, hash_json
from advcost_loaders.schema import Config, Name, Number
from advcost_loaders.tables.class_names import ClassNames

type Temperature = Number | Literal["calibrated"]

SCORING_FIELDS = {"defenders", "draws", "mute", "smoothed"}
ATTACK_FIELDS = SCORING_FIELDS | {"eps", "norm", "source", "seed"}
PGD_FIELDS = {"steps", "step", "restarts", "select", "eot", "momentum", "decay", "snapshots"}
OBJECTIVE_FIELDS = {"costs", "temperature", "rule"}
FIELDS_BY_EVALUATION = {  # for the values of `objective` that are not in advcost's OBJECTIVES
    "clean": SCORING_FIELDS,
    "robust_cost": ATTACK_FIELDS | OBJECTIVE_FIELDS,
    "robust_accuracy": ATTACK_FIELDS,
    "agreement": set(),
    "checklist": {"eps", "norm", "source", "seed", "mute", "queries", "steps"},
    "detectors": {"eps", "norm", "source", "seed", "wrapper", "queries", "steps"},
    "exact_accuracy": {"eps"},
    "spatial": {"costs", "defenders", "angle", "shift", "steps"},
}


@cache
def get_used_fields(objective: str) -> set[str]:
    """The fields of a RunConfig that have an effect, beside `split` and `images`."""
    if check_choice(objective, FIELDS_BY_EVALUATION | OBJECTIVES, "objective") in OBJECTIVES:
        parameters = inspect.signature(OBJECTIVES[objective]).parameters
        inference_fields = {"observed"} if objective == "label_aware" else set()
        return ATTACK_FIELDS | PGD_FIELDS | inference_fields | (OBJECTIVE_FIELDS & set(parameters))
    return FIELDS_BY_EVALUATION[objective]


@dataclass(frozen=True)
class CostConfig(Config):
    """A cost file, or block costs. A number of `sensitive` classes is drawn by the seed `split`."""

    sensitive: StrictInt | list[str] = 10
    split: StrictInt = 0
    mistaken: StrictInt = 0
    miss: Number = 200.0
    false_alarm: Number = 5.0
    within_sensitive: Number = 2.0
    within_insensitive: Number = 1.0
    sheet: str | None = None
    rows: Literal["predicted", "true"] | None = None

    def __post_init__(self) -> None:
        if self.sheet and (unused := self.get_changed_fields().keys() - {"sheet", "rows"}):
            raise ValueError(f"{min(unused)} has no effect on costs that come from a sheet.")

    def select_sensitive(self, classes: Sequence[str]) -> list[str]:
        """The sensitive classes, of which `mistaken` are swapped for insensitive ones."""
        if isinstance(self.sensitive, list):
            return self.sensitive
        shuffled = sorted(classes, key=lambda name: hash_json([self.split, name]))
        return sorted(shuffled[self.mistaken :][: check_count(self.sensitive, "sensitive")])

    def build_matrix(self, classes: Sequence[str]) -> CostMatrix:
        if self.sheet:
            names = ClassNames([[name] for name in classes])
            return names.reorder_costs(CostMatrix.read(self.sheet, self.rows), self.sheet)
        blocks = self.miss, self.false_alarm, self.within_sensitive, self.within_insensitive
        return CostMatrix.from_groups(classes, self.select_sensitive(classes), *blocks)


@dataclass(frozen=True)
class DefenderConfig(Config):
    """The minimum-cost rule or, without `costs`, the most-probable rule."""

    costs: CostConfig | None = None
    temperature: Temperature = 1.0
    average: StrictInt = 1


@dataclass(frozen=True)
class PniConfig(Config):
    site: str = "weights"
    granularity: str = "layer"
    layers: str = "*"

    def __str__(self) -> str:
        return f"{self.site}, {self.granularity}wise"


@dataclass(frozen=True)
class WrapperConfig(Config):
    family: str
    strength: Number


@dataclass(frozen=True)
class TrainingConfig(Config):
    dataset: str
    network: str
    options: dict[Name, Any] = field(default_factory=dict)
    pni: PniConfig | None = None
    start_from: str | None = None
    dose: Number = 1.0
    images: StrictInt | None = None
    epochs: StrictInt = 0
    batch_size: StrictInt = 128
    learning_rate: Number = 4e-3
    alpha_learning_rate: Number = 1e-3
    warmup: Number = 0.1
    first_rate: Number = 0.0
    last_rate: Number = 0.0
    weight_decay: Number = 0.05
    label_smoothing: Number = 0.0
    augmentation: Literal["none", "crop", "crop_flip", "crop_turn", "deit"] = "crop_flip"
    eps: Number = 0.0
    norm: str = "linf"
    steps: StrictInt = 1
    step: Number = 1.25
    eot: StrictInt = 1
    costs: CostConfig | None = None
    cost_weight: Number = 1.0
    sigma: Number = 0.0
    seed: StrictInt = 0

    def __post_init__(self) -> None:
        build_threat(self.eps, self.norm)
        for name, minimum in {"epochs": 0, "batch_size": 2, "eot": 1, "steps": 1}.items():
            check_count(getattr(self, name), name, minimum)
        if self.images is not None:
            check_count(self.images, "images", 2)
        for name in "warmup", "label_smoothing":
            parse_fraction(getattr(self, name), name)
        rates = "learning_rate", "alpha_learning_rate", "weight_decay"
        for name in *rates, "step", "cost_weight", "sigma":
            if (value := getattr(self, name)) < 0:
                raise ValueError(f"{name} cannot be negative, got {value!r}.")
        if self.dose != 1 and not self.pni:
            raise ValueError("dose has no effect without pni.")

    @property
    def threat(self) -> ThreatModel:
        return build_threat(self.eps, self.norm)

    @property
    def noise_rank(self) -> tuple[bool, bool, int]:
        """For sorting: no noise, noise on weights, then on activations, each by its alpha count."""
        pni, granularities = self.pni or PniConfig(), ["layer", "channel", "element"]
        rank = [*granularities, pni.granularity].index(pni.granularity)
        return self.pni is not None, pni.site != "weights", rank

    def check_trainable(self, model_name: str) -> None:
        """The checks that need torch, or that must not stop a stored record from loading."""
        from advcost.pni import check_variant

        if self.pni:
            check_variant(self.pni.site, self.pni.granularity)
        required = dict.fromkeys(["steps", "step", "eot", "norm"], "eps") | {"cost_weight": "costs"}
        for name in self.get_changed_fields().keys() & required.keys():
            if not getattr(self, required[name]):
                raise ValueError(f"{model_name}: {name} has no effect without {required[name]}.")


@dataclass(frozen=True)
class RunConfig(Config):
    objective: str = "clean"
    split: Literal["test", "calibration", "holdout"] = "test"
    images: StrictInt | None = None
    eps: Number | None = None
    norm: str | None = None
    steps: StrictInt = 10
    step: Number | None = None
    restarts: StrictInt = 1
    select: Literal["objective", "misclassified"] = "objective"
    eot: StrictInt = 1
    momentum: Number = 0.0
    decay: bool = False
    costs: CostConfig | None = None
    rule: Literal["minimum_cost", "most_probable"] = "minimum_cost"
    temperature: Temperature = 1.0
    source: str | None = None
    mute: Literal["nobody", "attacker", "both"] = "nobody"
    defenders: dict[Name, DefenderConfig] | None = None
    draws: StrictInt = 1
    snapshots: list[StrictInt] | None = None
    smoothed: bool = False
    wrapper: WrapperConfig | None = None
    angle: Number = 0.0
    shift: StrictInt = 0
    observed: StrictInt | None = None
    queries: StrictInt = 2000
    seed: StrictInt = 0

    def __post_init__(self) -> None:
        check_count(self.draws, "draws")
        check_count(1 if self.images is None else self.images, "images")
        used = get_used_fields(self.objective)
        if unused := self.get_changed_fields().keys() - used - {"objective", "split", "images"}:
            raise ValueError(f"{min(unused)} has no effect with the objective {self.objective}.")
        if "costs" in used and self.costs is None:
            raise ValueError(f"The objective {self.objective} needs costs.")
        if self.defenders is None and (self.draws > 1 or self.snapshots):
            raise ValueError("draws and snapshots need defenders, whose decisions are kept.")
        check_count(1 if self.observed is None else self.observed, "observed")
        if self.objective == "spatial" and self.defenders is None:
            raise ValueError("The objective spatial needs defenders.")
        if self.smoothed and (self.defenders is None or self.snapshots):
            raise ValueError("smoothed needs defenders, and takes no snapshots.")
        if self.snapshots and (self.restarts > 1 or self.snapshots[-1] != self.steps):
            raise ValueError("snapshots follow one restart, and must end at the last step.")
        if self.snapshots and self.snapshots != sorted({s for s in self.snapshots if s > 0}):
            raise ValueError("snapshots must be increasing step numbers.")

    @property
    def threat(self) -> ThreatModel:
        return build_threat(self.eps or 0, self.norm or "linf")

    def with_threat(self, eps: float | None, norm: str) -> Self:
        """The default norm is stored as None, so that a recipe omits it."""
        build_threat(eps or 0, norm)
        return replace(self, eps=eps, norm=None if norm == "linf" else norm)

    @property
    def is_search(self) -> bool:
        return self.objective in ("robust_cost", "robust_accuracy")


@dataclass(frozen=True)
class ModelConfig(Config):
    train: TrainingConfig
    attacks: dict[Name, RunConfig] = field(default_factory=dict)
    commit_weights: bool = True

    def __post_init__(self) -> None:
        for name in self.attacks:
            self.resolve_run(name)

    def resolve_run(self, name: str) -> RunConfig:
        """A run's eps and norm default to those of the training."""
        run, train = self.attacks[name], self.train
        if run.smoothed and not train.sigma:
            raise ValueError(f"{name} is smoothed, so its model's training needs a sigma.")
        is_solvable = (train.network, train.norm, train.pni) == ("perceptron", "linf", None)
        if run.objective == "exact_accuracy" and not is_solvable:
            raise ValueError(f"{name} needs a perceptron without noise, in L-infinity.")
        if "eps" not in get_used_fields(run.objective):
            return run
        if run.eps is None and run.norm not in (None, train.norm):
            raise ValueError(f"{name} needs an eps, as its norm is not that of the training.")
        return run.with_threat(train.eps if run.eps is None else run.eps, run.norm or train.norm)


def dump_config(value: Any) -> Any:
    """As JSON, without the fields at their defaults, so that a new field changes no old recipe."""
    if isinstance(value, CostConfig) and value.sheet:
        return value.get_changed_fields() | {"sheet": hash_file(Path(value.sheet))}
    if isinstance(value, dict):
        return {key: dump_config(item) for key, item in value.items()}
    return dump_config(value.get_changed_fields()) if isinstance(value, Config) else value

"""The audit's options. The command's flags and the notebook's parameters follow this list."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from advcost.threat import build_threat
from advcost.validation import (
    check_choice,
    check_count,
    parse_fraction,
    parse_positive,
)
from advcost_loaders.schema import MAX_IMAGE_SIDE, Config, convert_parameter


def _define_option(help: str, default: Any = None) -> Any:
    return field(default=default, metadata={"help": help})


@dataclass(frozen=True)
class AuditOptions(Config):
    """With no model, images or costs, they describe the demo."""

    model: str | None = _define_option(
        "a timm name, torchvision/NAME, module:factory or params.yaml:NAME"
    )
    weights: str | None = _define_option("safetensors, a state dict or a training checkpoint")
    weights_key: str | None = _define_option(
        "which copy of the model, if the checkpoint has several"
    )
    normalise: str | None = _define_option(
        '"imagenet", "none", or the means and then the deviations'
    )
    classes: str | None = _define_option("a text or JSON file that names the outputs in order")
    images: str | None = _define_option("a directory of class directories, or a table of labels")
    image_column: str | None = _define_option("of that table, by heading or by number from 1")
    label_column: str | None = _define_option("likewise, or a,b,c for columns of 0s and 1s")
    image_folder: str | None = _define_option("where the table's images are, if not beside it")
    costs: str | None = _define_option("a CSV, TSV or XLSX file. Without one, every error costs 1.")
    rows: Literal["predicted", "true"] | None = _define_option('its rows: "predicted" or "true"')
    size: int | None = _define_option("the image side that the model takes")
    training_noise: Literal["keep", "drop"] | None = _define_option(
        '"keep" or "drop" noise that evaluation mode turns off'
    )
    batch_size: int | None = _define_option("images per pass")
    frequencies: str | None = _define_option(
        "a table of each class and its frequency in deployment"
    )
    eps: float | None = _define_option("the attacker's budget, such as 4/255")
    norm: str = _define_option('of that budget: "linf" (the default) or "l2"', "linf")
    certify: float | None = _define_option("with --norm l2, smooth with noise of this deviation")
    attacked: float | None = _define_option("the fraction attacked. Default: as last time, or all")
    selection: Literal["worst_case", "uniform"] | None = _define_option(
        '"worst_case" (the attacker picks the inputs) or "uniform" (they are a random sample). '
        "Default: as last time, or worst_case"
    )
    limit: int | None = _define_option("score, or train on, at most this many images")
    queries: int = _define_option("per image, for each black-box attack", 1000)
    seed: int = _define_option("of the attacks and the training", 0)
    out: str = _define_option(
        "a new directory, or that of the same work to resume", "scratch/audit"
    )

    def __post_init__(self) -> None:
        for name in "size", "batch_size", "limit", "queries":
            if (value := getattr(self, name)) is not None:
                check_count(value, name)
        if (self.size or 0) > MAX_IMAGE_SIDE:
            raise ValueError(f"size is {self.size}. The limit is {MAX_IMAGE_SIDE}.")
        missing = [name for name in ("model", "images", "eps") if getattr(self, name) is None]
        if missing and not self.is_demo:
            raise ValueError(f"This needs --{', --'.join(missing)}. Or try: advcost audit --demo")
        if self.eps is not None:
            parse_positive(self.eps, "eps")
        elif self.norm != "linf":
            raise ValueError(f"--norm {self.norm} needs --eps, such as 0.5.")
        build_threat(self.eps or 0, self.norm)
        if self.certify is not None:
            parse_positive(self.certify, "certify")
            if self.norm != "l2":
                raise ValueError("--certify bounds attacks in L2 only, so it needs --norm l2.")
        if self.attacked is not None:
            parse_fraction(self.attacked, "attacked")
        if self.selection is not None:
            check_choice(self.selection, ["worst_case", "uniform"], "selection")

    @classmethod
    def from_text(cls, values: dict[str, Any]) -> Self:
        fields = cls.__dataclass_fields__
        return cls(
            **{name: convert_parameter(fields[name].type, values[name], name) for name in values}
        )

    @classmethod
    def from_notebook(cls, namespace: dict[str, Any]) -> Self:
        from advcost_study.report.parameters import read_parameters

        types = {name: field.type for name, field in cls.__dataclass_fields__.items()}
        return cls(**read_parameters(namespace, types, vars(cls()), "out"))

    @property
    def is_demo(self) -> bool:
        return all(value is None for value in (self.model, self.images, self.costs))

    def get_path(self, name: str) -> Path:
        return Path(getattr(self, name)).expanduser()


_OPTION_NAMES = list(AuditOptions.__dataclass_fields__)
READER_OPTIONS = _OPTION_NAMES[
    : _OPTION_NAMES.index("frequencies")
]  # those that advcost.load takes

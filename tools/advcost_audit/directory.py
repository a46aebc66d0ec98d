"""The output directory of an audit or of harden. It holds one, and never loses it to another."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from advcost_audit.options import AuditOptions
from advcost_loaders.files import write_text
from advcost_study.records import Json, Record

AUDIT_MARKER, HARDEN_MARKER, TRAINING_RECORD = "audit.json", "harden.json", "training.npz"
MODEL_OPTIONS = "model.json"
EPS_FACTORS = {f"eps_x{factor:g}": factor for factor in (0.5, 0.25, 2)}  # by record name
RECORD_NAMES = "inputs", "calibration", "choice", "scored", *EPS_FACTORS, "checklist", "examples"
OUTPUT_NAMES = (
    *("records", "partial", "figures", "examples", "replaced", "report.html", "summary.json"),
    *("decision_costs.csv", "ship.py", "audit.ipynb"),
)
CHANGED_OUTPUTS = "outputs of the model, whose code or preprocessing has changed"


def check_directory(out: Path, marker: str = AUDIT_MARKER) -> None:
    has_files = out.exists() and any(p.name != "demo" and p.name[0] != "." for p in out.iterdir())
    if has_files and not (out / marker).exists():
        raise ValueError(f"{out} already holds other files. Give --out a new directory.")


def is_finished(out: Path) -> bool:
    """Whether it holds every record of an audit, by any version of the algorithm."""
    return all(Record.load_if_intact(out / "records" / f"{name}.npz") for name in RECORD_NAMES)


def is_reanalysis(options: AuditOptions) -> bool:
    """Whether they name only a finished audit, and perhaps the attacked fraction and selection."""
    is_bare = options.get_changed_fields().keys() <= {"out", "attacked", "selection"}
    return is_bare and is_finished(options.get_path("out"))


def read_previous_summary(out: Path) -> Json:
    """The last summary.json that was written, which an algorithm upgrade may have archived."""
    archived = sorted(out.glob("method-*/summary.json"), key=lambda path: path.stat().st_mtime)
    paths = [path for path in (*archived, out / "summary.json") if path.exists()]
    try:
        return json.loads(paths[-1].read_bytes()) if paths else {}
    except ValueError as error:
        raise ValueError(
            f"{paths[-1]} holds the attacked fraction, but is not JSON: {error}. Delete it, and "
            "give --attacked."
        ) from None


def claim_directory(out: Path, recipe: Json, fingerprint: Json, marker: str = AUDIT_MARKER) -> Json:
    """The recipe of the work in `out`, which must be `recipe` but for the model's name.

    The same audit by an earlier algorithm moves, whole, into a subdirectory named by its version.
    `fingerprint` has the model's outputs on a sample, which each machine rounds differently.
    """
    stored = json.loads((out / marker).read_bytes()) if (out / marker).exists() else recipe
    changed = [key for key in recipe if stored.get(key) != recipe[key]]
    # The demo's digest covers advcost's own source, so only its outputs are compared.
    is_demo = all(each["model"][0].endswith(".demo:network") for each in (stored, recipe))
    if "model" in changed and (is_demo or stored["model"][1:] == recipe["model"][1:]):
        changed.remove("model")
    if not changed and not _match_fingerprints(stored.get("behaviour", fingerprint), fingerprint):
        changed = [CHANGED_OUTPUTS]
    if changed == ["method"] and stored["method"] < recipe["method"] and marker == AUDIT_MARKER:
        archive = out / f"method-{stored['method']}"
        archive.mkdir(exist_ok=True)
        (archive / marker).write_bytes((out / marker).read_bytes())
        for name in OUTPUT_NAMES:
            if (out / name).exists():
                (out / name).rename(archive / name)
    elif changed:
        raise build_conflict_error(out, changed, marker)
    elif stored is not recipe:
        return {key: stored[key] for key in recipe}
    write_text(out / marker, json.dumps(recipe | {"behaviour": fingerprint}) + "\n")
    return recipe


def build_conflict_error(out: Path, changed: list[str], marker: str = AUDIT_MARKER) -> ValueError:
    return ValueError(
        f"{out} holds another {Path(marker).stem}, with different {', '.join(changed)}. "
        "Give --out a new directory."
    )


def _match_fingerprints(old: Json, new: Json) -> bool:
    gradient_change = np.abs(np.subtract(old["slopes"], new["slopes"])).max()
    new_logits = np.array(new["logits"])[:, : len(old["logits"][0])]  # 0.2.0 stored 20 classes
    return match_logits(old["logits"], new_logits) and gradient_change <= 0.02 * max(new["slopes"])


def match_logits(old: Any, new: Any) -> bool:
    """Within round-off. The median sets the scale, as one masked logit may be huge."""
    return np.allclose(old, new, rtol=1e-4, atol=5e-4 * np.median(np.abs(new)))

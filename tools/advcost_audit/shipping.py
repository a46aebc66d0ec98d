"""The lines that apply the advised rule, to be copied into a user's own program."""

import inspect
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pprint import pformat

from jinja2 import Environment, PackageLoader

from advcost_audit.findings import Findings
from advcost_audit.wording import describe_threat
from advcost_loaders.files import archive_file, write_atomically
from advcost_loaders.images.conversion import apply_orientation, convert_to_rgb
from advcost_study.report.tables import write_costs

_templates = Environment(loader=PackageLoader("advcost_audit", "."), trim_blocks=True)
_templates.filters["literal"] = repr  # names reach the code only as literals


def render_rule(findings: Findings) -> str:
    """The text of ship.py."""
    rule = findings.rules.get(findings.advised)
    values = findings.facts["feeding"] | {
        "answers": pformat(list(findings.costs.actions), width=72, compact=True),
        "threat": textwrap.wrap(f"The rule to use if {describe_threat(findings)}.", 78),
        "decoding": "\n\n".join(map(inspect.getsource, (apply_orientation, convert_to_rgb))),
        "keeps_noise": findings.records["inputs"].recipe["model"][2] == "keep",
        "constant": None if rule else findings.costs.actions[findings.constant_action],
        "temperature": rule.temperature if rule and rule.costs else None,
    }
    return _templates.get_template("ship.py.j2").render(values) + "\n"


def write_rule(findings: Findings, out: Path) -> None:
    """Write ship.py and decision_costs.csv."""
    with _replace_file(out / "decision_costs.csv") as temporary_path:
        write_costs(findings.weighted_costs, temporary_path)
    with _replace_file(out / "ship.py") as temporary_path:
        temporary_path.write_text(render_rule(findings), "utf-8")


@contextmanager
def _replace_file(path: Path) -> Iterator[Path]:
    """An existing file with other content is first copied to replaced/ beside it."""
    with write_atomically(path) as temporary_path:
        yield temporary_path
        if path.exists() and path.read_bytes() != temporary_path.read_bytes():
            archived = archive_file(path, path.parent)
            print(f"{path.name} has changed. The previous one is {archived}", file=sys.stderr)

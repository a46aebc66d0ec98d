"""The `advcost` command. Each subcommand calls the function of its name."""

__lazy_modules__ = ["advcost_audit.directory"]

import argparse
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import fields
from importlib.resources import files
from pathlib import Path
from typing import Any

from advcost.validation import parse_fraction
from advcost_audit.directory import is_reanalysis
from advcost_audit.options import AuditOptions
from advcost_study import commands
from advcost_study.errors import require_torch


def _check_demo(demo: bool, options: AuditOptions) -> None:
    if demo and not options.is_demo:
        raise ValueError("--demo brings its own model, images and costs.")
    if options.is_demo and not demo:
        has_fraction = options.attacked is not None or options.selection is not None
        cause = f"{options.out} holds no finished audit. A new one" if has_fraction else "This"
        raise ValueError(f"{cause} needs --model, --images and --eps. Or try --demo.")


def audit(demo: bool = False, **values: Any) -> None:
    """Audit your own model, and write report.html."""
    from advcost_study.report import runner, saved_notebooks

    options = AuditOptions.from_text(values)
    if not is_reanalysis(options):  # a reanalysis names no model, so --demo cannot conflict
        _check_demo(demo, options)
        require_torch("An audit")
    source = runner.NOTEBOOKS / "audit.ipynb"
    if not source.exists():  # installed from a wheel
        source = Path(str(files("advcost_audit") / "audit.ipynb"))
    with runner.use_own_kernel():
        notebook = runner.execute_notebook(source, values)
    saved_notebooks.write_notebook(notebook, options.get_path("out") / "audit.ipynb")
    print(f"Wrote {options.get_path('out') / 'report.html'}")


def harden(demo: bool = False, epochs: int | None = None, **values: Any) -> None:
    """Fine-tune your own model against your costs, and write weights.safetensors."""
    from advcost_audit.harden import harden_model

    _check_demo(demo, options := AuditOptions.from_text(values))
    print(harden_model(options, epochs))


def compare(
    A: Path, B: Path, attacked: str = "1", selection: Any = "worst_case", out: Path | None = None
) -> None:
    """Say which of two audited models to ship."""
    from advcost_audit.compare_page import compare_audits

    fraction = parse_fraction(attacked, "attacked")
    print(
        compare_audits(
            A.expanduser(), B.expanduser(), fraction, selection, out and out.expanduser()
        )
    )


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="advcost", description="What attacks cost a classifier.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(function: Any) -> argparse.ArgumentParser:
        text = function.__doc__
        command = subparsers.add_parser(
            function.__name__, help=text, description=text, argument_default=argparse.SUPPRESS
        )
        command.set_defaults(function=function)
        return command

    train, attack, check = map(add_command, (commands.train, commands.attack, commands.check))
    results, report, run = map(add_command, (commands.results, commands.report, commands.run))
    for command in train, attack, check, results, report, run:
        command.add_argument("--params", type=Path, default="params.yaml", help="parameter file")
    for command in train, attack:
        command.add_argument("models", nargs="*", default=[], help="default: all")
    for command in train, attack, run:
        command.add_argument("--compile", action="store_true", help="use torch.compile")
    for command in attack, run:
        command.add_argument("--batch-size", type=int, help="images per attack pass")
    train.add_argument(
        "--only-stale", action="store_true", help="keep valid records whose weights are not in git"
    )
    attack.add_argument("--only", nargs="+", metavar="RUN", help="these runs alone")
    report.add_argument("notebooks", nargs="*", default=[], help="default: all")

    audit_parser, harden_parser, compare_parser = map(add_command, (audit, harden, compare))
    for command in audit_parser, harden_parser:
        command.add_argument("--demo", action="store_true", help="use a model of the digits")
    harden_parser.add_argument("--epochs", type=int, help="default: enough for 800 updates")
    for field in fields(AuditOptions):
        flag = f"--{field.name.replace('_', '-')}"
        option_type = int if field.type in (int, int | None) else str
        for command in [audit_parser] if flag == "--certify" else [audit_parser, harden_parser]:
            command.add_argument(
                flag, type=option_type, required=flag == "--out", help=field.metadata["help"]
            )
    for name in "AB":
        compare_parser.add_argument(name, type=Path, help="the --out of an audit")
    compare_parser.add_argument("--out", type=Path, help="for comparison.html and comparison.json")
    compare_parser.add_argument("--attacked", help="the fraction of inputs that are attacked")
    compare_parser.add_argument(
        "--selection",
        choices=["worst_case", "uniform"],
        help="whether the attacker picks those inputs (the default), or they are a random sample",
    )
    return parser


def print_answers(answer: Callable[[Any, str], str], script: str) -> None:
    """The command line of `script`, an audit's ship.py."""
    from advcost_audit.task import load_audited_model

    parser = argparse.ArgumentParser(description="Print the audited rule's answer for each image.")
    parser.add_argument("images", nargs="+")
    paths = parser.parse_args().images
    try:
        model = load_audited_model(Path(script).resolve().parent)
        for path in paths:
            print(path, answer(model, path), sep="\t")
    except (ValueError, OSError) as error:
        sys.exit(f"ship.py: {error}")


def main(argv: Sequence[str] | None = None) -> None:
    arguments = vars(build_parser().parse_args(argv))
    warnings.formatwarning = lambda message, *_, **__: f"advcost: {message}\n"
    try:
        arguments.pop("function")(**arguments)
    except (ValueError, OSError) as error:
        sys.exit(f"advcost: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"advcost: {error}. Training and attacks need the extra advcost[torch].")
    except KeyboardInterrupt:
        sys.exit("advcost: stopped. The same command resumes the work.")

"""Packaging, import limits, the README and DVC."""

import ast
import json
import re
import subprocess
import sys
import tomllib
from collections import defaultdict
from itertools import chain
from pathlib import Path

import yaml
from helpers import ROOT
from packaging.requirements import Requirement

from advcost import Study


def test_the_readme_quotes_the_notebooks_answers():
    passages = re.split(r"\n\n|\n(?=\|)", (ROOT / "README.md").read_text())
    quoting = [(p, name) for p in passages for name in re.findall(r"\d\]\(notebooks/(\w+)", p)]
    assert len(quoting) > 5
    for passage, name in quoting:
        answer = json.loads((ROOT / "figures" / name / "answer.json").read_text())["answer"]
        prose = " ".join(re.sub(r"\[[^\]]*\]\(.*?\)|CIFAR-\d+", "", passage).split())
        numbers = re.findall(r"[+-]?\d[\d,./]*\d%?(?: \[.*?\])?", prose)
        verdicts = re.findall("reproduced|unresolved|contradicted", answer)
        assert numbers and [each for each in numbers if each not in answer] == []
        assert set(re.findall("reproduced|unresolved|contradicted", prose)) == set(verdicts)


def test_the_report_never_imports_torch():
    script = (
        "import sys, advcost_study.notebook;"
        "import advcost_audit.cli as cli;"
        "cli.main(['attack']); advcost_study.study.Study().get_results('base_4');"
        "print('torch' in sys.modules)"
    )
    assert (
        subprocess.run(
            [sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True
        ).stdout
        == "False\n"
    )


def test_every_file_requires_one_python_and_the_pins_satisfy_pyproject():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    version, extras = (
        (ROOT / ".python-version").read_text().strip(),
        project["optional-dependencies"],
    )
    python, _, pip = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    assert (project["requires-python"], python) == (f">={version}", f"python={version}")
    assert set(re.findall(r"\w+", pip["pip"][-1])) == {"editable", *extras} - {"lint"}
    _, *lines = (ROOT / "constraints.txt").read_text().lower().splitlines()
    pins = dict(line.split("==") for line in lines)
    for requirement in map(Requirement, chain(project["dependencies"], *extras.values())):
        assert pins[requirement.name] in requirement.specifier


def test_training_and_attacks_import_only_what_gpu_hosts_can_parse():
    script = (
        "import sys, advcost_audit.cli, advcost_study.training.record, advcost_study.evaluation;"
        "import advcost.robust, advcost_audit.attacks;"
        "[print(m.__file__) for name, m in sys.modules.items() if name.startswith('advcost')];"
        "assert not {'nashpy', 'papermill', 'dvc'} & set(sys.modules)"
    )
    paths = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert len(paths) > 30
    for path in paths:
        ast.parse(Path(path).read_text(), path, feature_version=(3, 12))


def test_no_peer_library_is_a_dependency():
    peers = re.findall(r"^([\w-]+)==", (ROOT / "benchmarks/peers.txt").read_text(), re.MULTILINE)
    installed = (ROOT / "pyproject.toml").read_text() + (ROOT / "environment.yml").read_text()
    assert "torchattacks" in peers and not [name for name in peers if name in installed]


def test_the_records_in_one_comparison_come_from_one_version_of_the_search():
    """The runs named strongest and resent are compared with each other, and with no others."""
    study, versions = Study(ROOT / "params.yaml"), defaultdict(set)
    for name, model in study.models.items():
        for run in (run for run, config in model.attacks.items() if config.is_search):
            family = "accuracy" if run.startswith(("strongest", "resent")) else "cost"
            key = model.train.dataset, model.train.network, family
            versions[key].add(study.load(name, run).recipe["method"])
    assert versions and all(len(each) == 1 for each in versions.values()), versions

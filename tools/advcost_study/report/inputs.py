"""Indexes of the records that each DVC stage reads, so that only affected stages run again."""

import json
from collections.abc import Iterable
from pathlib import Path

from advcost_loaders.files import hash_file, hash_json, write_text
from advcost_study.catalog import Catalog
from advcost_study.report.parameter_files import read_notebook_parameters

COST_FILE = "cost file"  # the one key that is no pattern


def write_index(study: Catalog, name: str, patterns: Iterable[str], cost_file: str | None) -> None:
    """A digest of the records that match each "model/run" pattern, and of any `cost_file`."""
    index = {}
    for pattern in sorted(patterns):
        keys = study.list_records(*pattern.split("/", 1))
        index[pattern] = hash_json([[key, study.load(*key).checksum] for key in keys])[:16]
    if cost_file:
        index[COST_FILE] = hash_file(study.params.parent / Path(cost_file).expanduser())
    write_text(study.figures / "inputs" / f"{name}.json", json.dumps(index, indent=1) + "\n")


def refresh_indexes(study: Catalog) -> None:
    """Each notebook keeps the patterns of its last run, which it replaces when it runs again."""
    write_index(study, "results", ["*/*"], None)
    for name, values in read_notebook_parameters(study.file).items():
        path = study.figures / "inputs" / f"{name}.json"
        patterns = json.loads(path.read_bytes()).keys() - {COST_FILE} if path.exists() else []
        write_index(study, name, patterns, values.get("costs"))

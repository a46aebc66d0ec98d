"""The orders in which people edit and rerun cells, as in JupyterLab."""

import json
import re
import shutil

import nbformat
import pandas as pd
import pytest
from helpers import ROOT, read_answer
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from advcost_audit import cli
from advcost_study.report import runner

OWN = "own = {'mine': lambda logits, labels: logits[:, 3]}"


class Reader:
    """Runs a notebook's code cells one at a time, by their index among those cells."""

    def __init__(self, client):
        self.client, self.cells = client, client.nb.cells
        self.indices = [index for index, cell in enumerate(self.cells) if cell.cell_type == "code"]

    def run(self, *numbers):
        for index in [self.indices[number] for number in numbers] or self.indices:
            self.client.execute_cell(self.cells[index], index)

    def run_source(self, source):
        self.cells.append(nbformat.v4.new_code_cell(source))
        return self.client.execute_cell(self.cells[-1], len(self.cells) - 1).outputs

    def set_parameter(self, line):
        cell, name = self.cells[self.indices[0]], line.split()[0]
        cell.source = re.sub(rf"(?m)^{name} = .*\n?", "", cell.source) + f"\n{line}"

    def get_error(self, *numbers):
        """The lines that the failing cell shows."""
        with pytest.raises(CellExecutionError):
            self.run(*numbers)
        outputs = [output for index in self.indices for output in self.cells[index].outputs]
        lines = next(output.traceback for output in outputs if output.output_type == "error")
        for index in self.indices:
            self.cells[index].outputs = [o for o in self.cells[index].outputs if "ename" not in o]
        return lines

    @property
    def answer(self):
        return read_answer(self.client.nb)


@pytest.fixture
def reader(demo_copy):
    notebook = nbformat.read(runner.NOTEBOOKS / "04_game.ipynb", 4)
    client = NotebookClient(notebook, resources={"metadata": {"path": demo_copy.parent}})
    client.reset_execution_trackers()
    with runner.use_own_kernel(), client.setup_kernel():
        reader = Reader(client)
        reader.set_parameter('model = "denoising"')
        reader.set_parameter("resamples = 200")
        yield reader


def test_rerunning_cells_in_any_order_gives_the_same_answer(reader, demo_copy):
    claims = demo_copy.parent / "scratch/figures/04_game/claims.csv"
    reader.run()
    expected = claims.read_text(), reader.answer
    reader.run(-1, 2)
    assert "once the last cell has run" in reader.answer
    reader.run(0, 5, 3, 3, -1)
    assert (claims.read_text(), reader.answer) == expected
    reader.run_source("images, labels = study.images(model, 4)")  # `images` is a parameter's name
    reader.run(-1)
    assert reader.answer == expected[1]


@pytest.mark.parametrize(("line", "label"), [("miss = 50", "miss = 50"), (OWN, "mine")])
def test_a_partial_rerun_never_shows_old_numbers_under_new_parameters(
    reader, demo_copy, line, label
):
    reader.run()
    earlier = reader.answer
    reader.run_source("earlier_value = value")
    reader.set_parameter(line)
    reader.run(0)
    assert "parameters have changed" in reader.answer
    for numbers in [-1], [4], [1, -1], [1, 2, 5], [0, 1, 4]:
        (message,) = reader.get_error(*numbers)
        assert "from the top" in message and "Answer" not in reader.answer
    reader.run()
    assert label in reader.answer.splitlines()[2] and reader.answer != earlier
    assert reader.run_source("earlier_value is not value")[0].data["text/plain"] == "True"
    figures = demo_copy.parent / "scratch/figures/04_game"
    assert label in (figures / "table_2.tex").read_text() and not (figures / "claims.csv").exists()


def test_a_parameter_can_be_set_in_a_cell_of_its_own(reader):
    reader.run(0)
    reader.run_source("miss = 50")
    reader.run(*range(1, len(reader.indices)))
    assert "What if miss = 50?" in reader.answer


def test_the_answer_and_the_table_give_one_interval(reader, demo_copy):
    reader.set_parameter("images = 40")
    reader.run()
    table = pd.read_csv(demo_copy.parent / "scratch/figures/04_game/table_2.csv", index_col=0)
    rule, attack = re.search("“(.*?)” against “(.*?)”", reader.answer).groups()
    mean, low, high = table.loc[rule, [attack, f"{attack} low", f"{attack} high"]]
    assert f"{mean:.2f} [{low:.2f}, {high:.2f}]" in reader.answer


def test_a_bad_parameter_gives_one_line(reader):
    parameters = reader.cells[reader.indices[0]].source
    for line, expected in {
        "msis = 50": "Did you mean 'miss'",
        "Miss = 50": "Did you mean 'miss'",
        "esp = 0.1": "Did you mean 'eps'",
        "epsilon: float = 0.1": "Unknown parameter 'epsilon'",
        "zzz = 1": "Unknown parameter 'zzz'",
        "miss = -5": "cannot be negative",
        "resamples = 0": "resamples must be",
        "model = 'denosing'": "Did you mean 'denoising'",
    }.items():
        reader.cells[reader.indices[0]].source = f"{parameters}\n{line}"
        (message,) = reader.get_error()
        assert expected in message and "\n" not in message
    reader.cells[reader.indices[0]].source = f"{parameters}\nfactor = 5\nmiss = 10 * factor"
    reader.run()
    assert "miss = 50" in reader.answer


@pytest.fixture
def checkout(tmp_path):
    for name in "notebooks", "params":
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "params.yaml", tmp_path)
    return tmp_path


def rebuild_geometry(checkout):
    cli.main(["report", "01_geometry", "--params", str(checkout / "params.yaml")])
    return json.loads((checkout / "figures/01_geometry/answer.json").read_text())["answer"]


def test_a_saved_what_if_is_neither_published_nor_lost(checkout):
    saved = checkout / "notebooks/01_geometry.ipynb"
    saved.write_text(edited := saved.read_text().replace("miss = 10", "miss = 50"))
    expected = json.loads((ROOT / "figures/01_geometry/answer.json").read_text())["answer"]
    assert rebuild_geometry(checkout) == expected
    assert "miss = 50" in edited == saved.read_text()


def test_an_edit_to_the_parameter_file_reaches_the_notebook_and_can_be_undone(checkout):
    params, saved = checkout / "params.yaml", checkout / "notebooks/01_geometry.ipynb"
    original, source = params.read_text(), nbformat.read(saved, 4).cells[1].source
    params.write_text(original.replace("{miss: 10,", "{miss: 50,"))
    answer = rebuild_geometry(checkout)
    assert nbformat.read(saved, 4).cells[1].source == source.replace("= 10", "= 50")
    assert answer in read_answer(nbformat.read(saved, 4))
    params.write_text(original)
    assert rebuild_geometry(checkout) != answer
    assert nbformat.read(saved, 4).cells[1].source == source

import re
from zipfile import ZipFile

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from advcost import CostMatrix
from advcost_study.report.tables import write_costs

VALUES = [[0, 1.5, 3000], [2, 0, 70], [9, 4, 0]]
CLEAN = "predicted \\ true,ok,worn,cracked\nok,0,1.5,3000\nworn,2,0,70\ncracked,9,4,0\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "costs.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return CostMatrix.read(tmp_path / "costs.csv", **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n") + ";;;\r\n",
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Inspection costs, in euros\nversion,2\n\n" + CLEAN + "\nAgreed in May\n",
        "".join(f",{line},\n" for line in CLEAN.splitlines()),
        CLEAN.replace(",", ", ").replace("3000", '"$3,000"'),
        CLEAN.replace(",", ";").replace("1.5", "1,5").replace("3000", "3.000"),
        "True/Predicted\tok\tworn\tcracked\nok\t0\t2\t9\nworn\t1.5\t0\t4\ncracked\t3e3\t70\t0\n",
        CLEAN.replace("cracked\n", "cracked,Remarks\n").replace("70", "70,ask Quality"),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.replace(",", "|").replace("\n", "\r"),
        "predicted \\ true,ok,worn,cracked\n CRACKED ,9,4,0\nOk,0,1.5,3000\nworn,2,0,70\n",
    ],
)
def test_cost_files_as_people_save_them(read, text):
    costs = read(text)
    assert costs.actions == ("ok", "worn", "cracked")
    assert costs.values.tolist() == VALUES


def test_a_workbook_with_a_notes_cost_file(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    for row in [["Costs"], [], ["predicted \\ true", 0, 1], [0, 0, 7.5], [1, 1, 0]]:
        sheet.append([None, *row])
    book.save(tmp_path / "costs.xlsx")
    costs = CostMatrix.read(tmp_path / "costs.xlsx")
    assert costs.classes == ("0", "1") and costs.values.tolist() == [[0, 7.5], [1, 0]]


def test_orientation_is_never_guessed(read):
    backbone = CLEAN.replace("predicted \\ true", "")
    with pytest.raises(ValueError, match='rows="predicted"'):
        read(backbone)
    assert read(backbone, rows="predicted").values.tolist() == VALUES
    assert read(backbone, rows="true").values.T.tolist() == VALUES
    with pytest.raises(ValueError, match="contradicts"):
        read(CLEAN, rows="true")


def test_free_confusions_costly_right_decisions_and_an_extra_action(read):
    costs = read("true \\ predicted,a,refer,b\na,0.5,2,0\nb,10,2,-1\n")
    assert costs.actions == ("a", "b", "refer")
    assert costs.values.tolist() == [[0.5, 10], [0, -1], [2, 2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1.5", ""), r"\(ok, worn\) is blank"),
        (CLEAN.replace("70", "lots"), r"\(worn, cracked\) holds 'lots'"),
        (CLEAN.replace("70", "nan"), r"\(worn, cracked\)"),
        (CLEAN.replace("\ncracked", "\ncrackd"), "'crackd'.*Did you mean 'cracked'"),
        (CLEAN.replace("1.5", "1").replace("3000", '"3,000"'), "decimal or a thousands"),
        (CLEAN + "ok,1,1,1\n", "twice"),
        (CLEAN + "refer,,,\n", r"\(refer, ok\) is blank"),
        (CLEAN.replace("2,0,70", "2,0,70,5"), "no name"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN + "Total,11,5.5,3070\n", "no action"),
        (CLEAN + "Grand total,1,2,3\n", "no action"),
        (CLEAN + "Mittelwert,3.667,1.833,1023.3\n", "no action"),
        (CLEAN + "Prevalence (%),90,8,2\n", "no action"),
        (CLEAN + "\nseen last year,90,8,2\n", "no action"),
        ("predicted \\ true,a,b,Total\na,0,5,5\nb,1,0,1\nTotal,1,5,6\n", "no action"),
        ("predicted \\ true,a,b\na,1,0.25\nb,0.5,1\n", "rewards"),
        ("predicted \\ true,a,b\na,0,-50\nb,-1,0\n", "rewards"),
        (CLEAN.replace("predicted \\ true", "predicted (top) / true (side)"), "which way round"),
        (CLEAN.replace("predicted \\ true", "True across; predicted down"), "which way round"),
        (CLEAN.replace("predicted \\ true", "true \u2193 / predicted"), "which way round"),
        ("", "no table"),
        ("predicted \\ true" + ",x" * 2101 + "\nx,1,1\n", "limit of 2000"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_errors_name_the_cause(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@given(st.lists(st.integers(-9999, 9999), min_size=9, max_size=9), st.sampled_from([8, 1000, 3e9]))
def test_a_written_cost_file_reads_back(tmp_path_factory, numbers, unit):
    values = [[number / unit for number in numbers[index::3]] for index in range(3)]
    for index in range(3):
        values[index][index] = -1e4 / unit
    costs, path = (
        CostMatrix(values, ["-a,b", 'say "c"', "'=é"]),
        tmp_path_factory.mktemp("s") / "c.csv",
    )
    write_costs(costs, path)
    assert CostMatrix.read(path).classes == costs.classes
    assert CostMatrix.read(path).values.tolist() == values


def test_classes_and_actions_that_sound_like_summaries_are_kept(read):
    text = "predicted \\ true,good,average\ngood,0,4\naverage,2,0\ntotal recall,1,3\nrefer,1,1\n"
    assert read(text).actions == ("good", "average", "total recall", "refer")


def test_the_most_classes_leave_room_for_an_action(read):
    names = [f"c{k}" for k in range(2000)]
    rows = "".join(f"{name}{',1' * 2000}\n" for name in [*names, "refer"])
    assert read(f"predicted \\ true,{','.join(names)}\n{rows}").values.shape == (2001, 2000)


@pytest.mark.parametrize("saved", [b"<v></v>", b"<v>0</v>", b"<v>7</v>"])
def test_a_formula_counts_only_once_computed_and_hidden_cost_files_do_not(tmp_path, saved):
    book = openpyxl.Workbook()
    lookup = book.create_sheet()
    lookup.sheet_state = "hidden"
    for row in [["predicted \\ true", "a", "b"], ["a", 0, "=3+4"], ["b", 1, 0]]:
        book.active.append(row), lookup.append(row)
    book.save(tmp_path / "raw.xlsx")
    with ZipFile(tmp_path / "raw.xlsx") as raw, ZipFile(path := tmp_path / "c.xlsx", "w") as new:
        for name in raw.namelist():
            new.writestr(name, re.sub(rb"<v ?/>|<v></v>", saved, raw.read(name)))
    if saved == b"<v>7</v>":
        assert CostMatrix.read(path).values.tolist() == [[0, 7], [1, 0]]
    else:
        with pytest.raises(ValueError, match=r"\(a, b\) holds a formula that was never computed"):
            CostMatrix.read(path)

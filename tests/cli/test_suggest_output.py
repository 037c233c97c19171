"""`sloth suggest -o` replaces a file only if that is a sheet which nobody has touched."""

import pandas as pd
import pytest
from helpers import command, rows

from sloth.data.tables import open_table, write_table
from sloth.errors import SlothError

FORMATS = [".csv", ".tsv.gz", ".jsonl", ".json", ".xlsx", ".parquet"]


@pytest.fixture
def suggest(tiny_bert, tmp_path):
    pool = tmp_path / "pool.csv"
    write_table(pool, ["sku", "text"], [(f"s{at}", f"the soup at café {at} was good") for at in range(12)])

    def run(output, count=4):
        command("suggest", tiny_bert, pool, "-n", count, "-o", output, "--labels", "food,post")
        return output

    return run


def edit(path, change):
    table = open_table(path)
    frame = change(pd.DataFrame(table.rows(), columns=table.columns))
    write_table(path, list(frame.columns), frame.values.tolist())


def assert_refused(suggest, path):
    before = path.read_bytes()
    with pytest.raises(SlothError, match="would be lost"):
        suggest(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_sheet_is_replaced_until_it_has_labels_under_any_name(suggest, tmp_path, suffix):
    sheet = suggest(tmp_path / f"sheet{suffix}")
    assert len(list(open_table(suggest(sheet, count=6)).rows())) == 6
    edit(sheet, lambda frame: frame.assign(label="food").rename(columns={"label": "topic"}))
    assert_refused(suggest, sheet)


EDITS = {
    "a further last column": lambda frame: frame.assign(mine="food"),
    "a further first column": lambda frame: frame.assign(mine="food")[["mine", *frame.columns]],
    "corrected guesses": lambda frame: frame.assign(guess=frame.guess.map({"food": "post", "post": "food"})),
    "a corrected cell": lambda frame: frame.assign(sku=frame.sku + "0"),
    "deleted rows": lambda frame: frame.head(2),
    "sorted rows": lambda frame: frame[::-1],
    "another table": lambda frame: frame[["sku", "text"]],
}


@pytest.mark.parametrize("case", EDITS)
def test_work_outside_the_label_column_is_kept(suggest, tmp_path, case):
    sheet = suggest(tmp_path / "sheet.csv")
    edit(sheet, EDITS[case])
    assert_refused(suggest, sheet)


def test_a_sheet_that_cannot_be_read_is_kept(suggest, tmp_path):
    sheet = tmp_path / "sheet.csv"
    sheet.write_text("sku,text,guess,label\ns1,a café,food,food\n", encoding="cp1252")
    assert_refused(suggest, sheet)


def test_a_workbook_with_a_second_sheet_is_kept(suggest, tmp_path):
    book = tmp_path / "sheet.xlsx"
    with pd.ExcelWriter(book, engine="xlsxwriter") as writer:
        pd.DataFrame(rows(suggest(tmp_path / "sheet.csv"))).to_excel(writer, sheet_name="rows", index=False)
        pd.DataFrame({"note": ["s1 is food"]}).to_excel(writer, sheet_name="notes", index=False)
    assert_refused(suggest, book)


@pytest.mark.parametrize("work", ["comment", "colour"])
def test_work_that_is_in_no_cell_of_a_workbook_is_kept(suggest, tmp_path, work):
    book = suggest(tmp_path / "sheet.xlsx")
    table = open_table(book)
    frame = pd.DataFrame(table.rows(), columns=table.columns)
    with pd.ExcelWriter(book, engine="xlsxwriter") as writer:
        frame.to_excel(writer, sheet_name="Sheet1", index=False)
        if work == "comment":
            writer.sheets["Sheet1"].write_comment("A2", "food")
        else:
            writer.sheets["Sheet1"].set_row(1, None, writer.book.add_format({"bg_color": "red"}))
    assert_refused(suggest, book)


def test_a_sheet_that_is_edited_while_rows_are_picked_is_kept(suggest, tmp_path, monkeypatch):
    sheet = suggest(tmp_path / "sheet.csv")

    def choose_during_an_edit(*_):
        edit(sheet, lambda frame: frame.assign(label="food"))
        return [0]

    monkeypatch.setattr("sloth.inference.labelling.Suggester.choose", choose_during_an_edit)
    with pytest.raises(SlothError, match="would be lost"):
        suggest(sheet)
    assert [row["label"] for row in rows(sheet)] == ["food"] * 4


def test_without_a_cache_a_sheet_is_written_but_never_replaced(suggest, tmp_path, monkeypatch):
    (tmp_path / "no-folder").touch()
    monkeypatch.setenv("SLOTH_CACHE_DIR", str(tmp_path / "no-folder"))
    sheet = suggest(tmp_path / "sheet.csv")
    assert len(rows(sheet)) == 4
    assert_refused(suggest, sheet)


def test_an_empty_file_is_replaced(suggest, tmp_path):
    (tmp_path / "sheet.csv").touch()
    assert len(rows(suggest(tmp_path / "sheet.csv"))) == 4

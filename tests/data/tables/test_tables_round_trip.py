"""Random tables are written in every format and read back exactly."""

import csv
import gzip
import json
from datetime import UTC, date, datetime

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sloth.data.tables import ReadOptions, escape_cell, open_table, unescape_cell, write_table
from sloth.errors import SlothError

seeded = settings(
    max_examples=30, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
awkward = st.sampled_from([*",;|\t\"'\n\r =+-@\\", "\r\n", "null", "NA", "0,5", "é", "日本", "שלום", "🙂"])
letters = st.characters(exclude_categories=["Cs", "Cc", "Cn"], exclude_characters="\ufeff")
texts = st.lists(awkward | letters, max_size=8).map("".join)
tables = st.lists(st.tuples(texts, texts, st.integers(-5, 5)), min_size=1, max_size=8)
COLUMNS = ["sentence1", "sentence2", "label"]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".csv.gz"])
@seeded
@given(rows=tables)
def test_delimited_files_come_back(tmp_path, suffix, rows):
    write_table(path := tmp_path / f"table{suffix}", COLUMNS, rows)
    table = open_table(path)
    assert table.columns == COLUMNS
    assert [(a, b, int(label)) for a, b, label in table.rows()] == rows


@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".jsonl.gz", ".parquet", ".xlsx"])
@seeded
@given(rows=tables)
def test_typed_files_come_back(tmp_path, suffix, rows):
    write_table(path := tmp_path / f"table{suffix}", COLUMNS, rows)
    table = open_table(path)
    assert table.columns == COLUMNS
    assert list(map(tuple, table.rows())) == rows


@settings(seeded, max_examples=150)
@given(
    rows=tables,
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    title=st.booleans(),
)
def test_any_dialect_is_worked_out(tmp_path, rows, separator, encoding, quoting, title):
    with (path := tmp_path / "table.csv").open("w", encoding=encoding, newline="") as file:
        above = [["Exported today"], []] if title else []
        csv.writer(file, delimiter=separator, quoting=quoting).writerows([*above, COLUMNS, *rows])
    table = open_table(path, ReadOptions(unescape=False))  # this writer escapes no formulas
    assert [(a, b, int(label)) for a, b, label in table.rows()] == rows


@settings(seeded, max_examples=200)
@given(st.text("'=+-@\t\r 1.a", max_size=5))
def test_unescaping_undoes_escaping(text):
    assert unescape_cell(escape_cell(text)) == text


def test_formulas_stay_text_and_numbers_stay_numbers(capsys):
    write_table(None, ["=name", "b"], [["=1+1", -0.5], ["@x", "-2"], [True, None], ["-2+3", "'tis"]])
    assert capsys.readouterr().out == "'=name,b\n'=1+1,-0.5\n'@x,-2\ntrue,\n'-2+3,'tis\n"


def test_excel_gets_formulas_and_long_ids_as_text(tmp_path):
    write_table(path := tmp_path / "out.xlsx", ["text", "id"], [["=1+1", 10**18 + 1]])
    assert list(open_table(path).rows()) == [["=1+1", "1000000000000000001"]]


def test_excel_gets_dates_as_dates_where_it_can_hold_them(tmp_path):
    held, others = [date(2020, 1, 2), datetime(2020, 1, 2, 3, 4, 5)], [date(1850, 1, 2), datetime.now(UTC)]
    write_table(path := tmp_path / "out.xlsx", ["text", "day"], [["a", day] for day in held + others])
    assert [day for _, day in open_table(path).rows()] == [*held, *map(str, others)]


def test_excel_refuses_a_text_that_it_would_cut(tmp_path):
    with pytest.raises(SlothError, match="Row 1 does not fit"):
        write_table(tmp_path / "out.xlsx", ["text"], [["a" * 40_000]])
    assert not list(tmp_path.iterdir())


def test_a_parquet_column_may_change_type_late(tmp_path, monkeypatch):
    monkeypatch.setattr("sloth.data.tables.parquet.GROUP_ROWS", 1)
    write_table(path := tmp_path / "out.parquet", ["a", "b", "c"], [[None, 1, 1], ["x", 2.5, "two"]])
    assert list(open_table(path).rows()) == [[None, 1.0, "1"], ["x", 2.5, "two"]]


def test_what_no_parquet_type_holds_is_text(tmp_path, monkeypatch):
    monkeypatch.setattr("sloth.data.tables.parquet.GROUP_ROWS", 1)
    write_table(path := tmp_path / "out.parquet", ["a", "b"], [[2**60 + 1, {}], [0.5, {}]])
    assert list(open_table(path).rows()) == [[str(2**60 + 1), "{}"], ["0.5", "{}"]]


def test_json_is_valid_with_missing_numbers_and_repeated_names(tmp_path):
    write_table(path := tmp_path / "out.json.gz", ["a", "a"], [[float("nan"), 1]])
    assert json.loads(gzip.decompress(path.read_bytes())) == [{"a": None, "a_2": 1}]


def test_an_empty_text_in_a_lone_column_survives(tmp_path):
    write_table(path := tmp_path / "out.csv", ["text"], [["one"], [""], ["two"], [""]])
    assert list(open_table(path, ReadOptions()).rows()) == [["one"], [""], ["two"], [""]]


def test_an_unknown_extension_is_refused_before_any_row_is_made(tmp_path):
    rows = iter([["a"]])
    with pytest.raises(SlothError, match=r"\.parquet"):
        write_table(tmp_path / "out.doc", ["text"], rows)
    assert next(rows) == ["a"]


@pytest.mark.parametrize("suffix", [".csv", ".json", ".parquet", ".xlsx"])
def test_a_failure_leaves_the_earlier_file(tmp_path, suffix):
    def rows():
        yield ["a"]
        raise KeyboardInterrupt

    (path := tmp_path / f"out{suffix}").write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        write_table(path, ["text"], rows())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]

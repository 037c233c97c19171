"""Files as people save them read like the clean one, or are refused with the cause and the cure."""

import gzip
import io
import json
import tracemalloc

import pytest
import xlsxwriter

from sloth.data.tables import ReadOptions, open_table, write_table
from sloth.errors import SlothError

ROWS = [["The café was lovely", "1"], ["null", "0"], ["It broke after one day", "0"], ["NA", "1"]]
BODY = "".join(f"{text},{label}\n" for text, label in ROWS)
CLEAN = f"text,label\n{BODY}"


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return open_table(tmp_path / name, ReadOptions(**options))

    return read


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (CLEAN, None),
        (CLEAN.rstrip(), None),
        (CLEAN.replace("\n", "\r\n"), None),
        (CLEAN.replace("\n", "\r"), None),
        (CLEAN.replace(",", ";"), None),
        (CLEAN.encode("utf-8-sig"), None),
        (CLEAN.replace(",", "\t").encode("utf-16"), None),
        (gzip.compress(CLEAN.encode(), mtime=0), None),
        ("text,label\n" + BODY.replace("\n", ",\n"), None),
        (("\ufeff" + CLEAN).encode("utf-16-be"), None),
        ("sep=;\n" + CLEAN.replace(",", ";"), "above the header"),
        (f"Reviews of May,\n,\n{CLEAN}", "above the header"),
        (CLEAN.replace("null", "\n,\nnull"), "2 empty rows"),
        (CLEAN.replace("null", "text,label\nnull"), "1 repeat of the header"),
        (BODY, "first row as data"),
    ],
    ids=lambda value: repr(value)[:25],
)
def test_same_rows_as_the_clean_file(read, capsys, content, note):
    table = read(content)
    assert list(table.rows()) == list(table.rows()) == ROWS
    printed = capsys.readouterr().err
    assert note in printed if note else not printed


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("text\nHello, world\nGood, very good\n", ["Hello, world", "Good, very good"]),
        ("Well, it was fine.\nNo, not at all.\n", ["Well, it was fine.", "No, not at all."]),
        ("great film\n", ["great film"]),
        ("text\none\n\ntwo\n\n", ["one", "", "two"]),
        ('"Jane" wants it.\nShe does not.\n', ['"Jane" wants it.', "She does not."]),
    ],
)
def test_one_text_on_each_line(read, content, rows):
    assert list(read(content, "lines.txt").rows()) == [[row] for row in rows]


def test_unquoted_quotes_merge_no_rows(read):
    lines = ["a\tb\tscore", '"Then he left.\tHe came back.\t1', '"Oh, good!\tOh, bad!"\t2', "x\ty\t3"]
    assert list(read("\n".join(lines)).rows()) == [line.split("\t") for line in lines[1:]]


def test_a_separator_at_the_end_of_each_line_does_not_turn_quotes_into_text(read):
    table = read('id,text,label,\n1,"Good, I think",1,\n2,"Bad, I think",0,\n3,"No label, yet",\n')
    assert [row[1] for row in table.rows()] == ["Good, I think", "Bad, I think", "No label, yet"]


def test_a_late_quote_decides_for_the_whole_file(read):
    content = "text\tlabel\n" + "fine\t1\n" * 1000 + '"open\t0\n' + "fine\t1\n"
    assert len(list(read(content).rows())) == 1002


def test_quotes_that_fit_both_ways_are_asked_about(read):
    content = 'text\tlabel\n"He left\t0\nand came back"\t1\n'
    with pytest.raises(SlothError, match=r"--no-quoting \(in training, dataset.quoting=false\)"):
        read(content)
    assert len(list(read(content, quoting=False).rows())) == 2
    assert len(list(read(content, quoting=True).rows())) == 1


def test_a_doubtful_header_is_asked_about(read):
    with pytest.raises(SlothError, match=r"dataset\.header=true"):
        read("cat,dog\nhen,fox\n")
    assert read("cat,dog\nhen,fox\n", header=True).columns == ["cat", "dog"]
    assert read("cat,dog\nhen,fox\n", header=False).columns == ["column1", "column2"]


def test_short_rows_are_filled_with_a_notice(read, capsys):
    assert list(read(CLEAN + "no label\n").rows())[-1] == ["no label", ""]
    assert "line 6" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Café crème", "cp1252"),
        ("Dobře děkuji", "cp1250"),
        ("Çok iyi değil", "cp1254"),
        ("Schöne Grüße", "mac-roman"),
        ("Отличный фильм", "cp1251"),
        ("Отличныйфильм" * 20, "utf-16-le"),
    ],
    ids=lambda value: value[:10],
)
def test_an_encoding_that_is_not_marked_is_asked_for(read, text, encoding):
    content = f"text,label\n{text},1\n".encode(encoding)
    with pytest.raises(SlothError, match=r"--encoding .*dataset\.encoding="):
        read(content)
    assert list(read(content, encoding=encoding).rows()) == [[text, "1"]]


def test_a_stray_null_byte_is_no_sign_of_another_encoding(read):
    assert len(list(read(CLEAN.replace("day", "day\0")).rows())) == len(ROWS)


def test_a_late_accent_is_found_before_any_row_is_given(read):
    with pytest.raises(SlothError, match="not UTF-8"):
        read(("text\n" + "fine\n" * 50_000 + "café\n").encode("cp1252"))


def test_an_encoding_meant_for_another_file_garbles_nothing(read):
    assert list(read(CLEAN.encode("utf-8-sig"), encoding="cp1252").rows()) == ROWS
    with pytest.raises(SlothError, match="is UTF-8, which cp1252 would garble"):
        read(CLEAN, encoding="cp1252")


@pytest.mark.parametrize("end", ["\t1", "|1", ""])
@pytest.mark.parametrize("quotations", [1, 5])
def test_quotes_that_no_cell_needs_are_asked_about(read, end, quotations):
    texts = ['"Never again"'] * quotations + ["It works well", "It broke at once"]
    content = "text" + end.replace("1", "label") + "".join(f"\n{text}{end}" for text in texts)
    with pytest.raises(SlothError, match=r"need none.*--no-quoting"):
        read(content, "table.txt")
    assert [row[0] for row in read(content, "table.txt", quoting=False).rows()] == texts


@pytest.mark.parametrize(
    ("cells", "texts"),
    [
        (['"Never again"', 'A "new" lamp'], ['"Never again"', 'A "new" lamp']),  # no program quoted these
        (['"Never again"', '"A ""new"" lamp"', "Fine"], ["Never again", 'A "new" lamp', "Fine"]),
        (['"Never, ever"', "A new lamp"], ["Never, ever", "A new lamp"]),  # Excel
        (['"Never again"', '"A new lamp"', "NA"], ["Never again", "A new lamp", "NA"]),  # R
    ],
)
def test_other_cells_show_what_quotes_are(read, cells, texts):
    table = read("text\tlabel\n" + "".join(f"{cell}\t1\n" for cell in cells), "table.tsv")
    assert [row[0] for row in table.rows()] == texts


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("a.csv", lambda: "", "is empty"),
        ("a.json", lambda: "", "is empty"),
        ("a.csv", lambda: CLEAN + "one, two,1\n", "line 6, has 3 cells"),
        ("a.csv", lambda: CLEAN + '"one, two",1\n"cut off, here', "line 7, has a quoted cell"),
        ("a.csv", lambda: CLEAN + "a" * 1_000_001 + ",1\n", "limit of 1,000,000"),
        (
            "a.csv",
            lambda: CLEAN + '"a, b",1\n' + "a" * 1_000_001 + ",1\n",
            "line 7, has a cell over the limit",
        ),
        ("a.csv", lambda: "a" * 10_000_001, "limit of 10,000,000"),
        ("a.csv", lambda: CLEAN.encode() + b"caf\xe9,1\n", r"not UTF-8 near .*caf\\xe9"),
        ("a.csv", lambda: CLEAN.encode("utf-16-le"), "utf-16-le"),
        ("a.csv.gz", lambda: gzip.compress(CLEAN.encode())[:-12], "damaged gzip"),
        ("a.jsonl", lambda: '{"text": "a"}\n{"text": "b\n', "line 2, is not valid JSON"),
        ("a.jsonl", lambda: '{"text": "a"}\n["b"]\n', "row 2, is not shaped"),
        ("a.parquet", lambda: b"PAR1\x15 and no more", "damaged Parquet"),
        ("a.xlsx", lambda: b"PK\x03\x04 and no more", "no readable spreadsheet"),
    ],
)
def test_refusals_name_the_cause(read, name, make, message):
    with pytest.raises(SlothError, match=message):
        read(make(), name)


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    (tmp_path / "tickets.csv").write_text(CLEAN)
    with pytest.raises(SlothError, match=r"Did you mean .*tickets\.csv"):
        open_table(tmp_path / "ticket.csv")


@pytest.mark.parametrize(
    "document",
    [
        [{"text": "a", "label": 1}, {"label": 0, "text": "b"}],
        {"version": 1, "data": [{"text": "a", "label": 1}, {"text": "b", "label": 0}]},
        {"text": ["a", "b"], "label": [1, 0]},
        {"text": {"0": "a", "1": "b"}, "label": {"0": 1, "1": 0}},
        {"columns": ["text", "label"], "index": [0, 1], "data": [["a", 1], ["b", 0]]},
    ],
)
def test_json_layouts(read, document):
    table = read(json.dumps(document, indent=1), "a.json")
    assert (table.columns, list(table.rows())) == (["text", "label"], [["a", 1], ["b", 0]])


def test_sheets(tmp_path):
    def save(**sheets):
        with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for number, row in enumerate(rows):
                    sheet.write_row(number + 1, 1, row)
        return tmp_path / "book.xlsx"

    data = [["May"], ["text", "label"], *ROWS]
    assert list(open_table(save(About=[["Our reviews"]], Data=data)).rows()) == ROWS
    path = save(Train=data, Dev=data[:4])
    with pytest.raises(SlothError, match=r"Train, Dev.*dataset\.sheet="):
        open_table(path)
    assert list(open_table(path, ReadOptions(sheet="dev")).rows()) == ROWS[:2]
    assert list(open_table(path, ReadOptions(sheet=2)).rows()) == ROWS[:2]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".json", ".parquet", ".xlsx", ".tsv.gz"])
def test_standard_input_in_any_format_can_be_read_twice(tmp_path, monkeypatch, suffix):
    write_table(path := tmp_path / f"table{suffix}", ["text", "label"], ROWS)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    table = open_table("-")
    assert list(table.rows()) == list(table.rows()) == ROWS


def test_lists():
    assert list(open_table(["text", ""]).rows()) == [["text"], [""]]
    assert list(open_table([("a", "b")]).rows()) == [["a", "b"]]
    assert list(open_table([{"a": 1}, {"b": 2}]).rows()) == [[1, None], [None, 2]]


def test_dataframes():
    pandas = pytest.importorskip("pandas")
    table = open_table(pandas.DataFrame({"text": ["a", None], "label": pandas.array([None, 1], "Int64")}))
    assert (table.columns, list(table.rows())) == (["text", "label"], [["a", None], [None, 1]])


def test_csv_streams(tmp_path):
    (path := tmp_path / "big.csv").write_text("text,label\n" + ("word " * 200 + ",1\n") * 10_000)
    tracemalloc.start()
    count = sum(1 for _ in open_table(path).rows())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 10_000
    assert peak < path.stat().st_size / 4

"""Predictions are added to a file, over it or beside it, and all that it held stays as it was."""

import datetime
import gzip
import json
import re
from decimal import Decimal
from pathlib import Path

import pandas
import pyarrow as arrow
import pytest
from helpers import command, rows
from pyarrow import parquet

from sloth.data.tables import open_table
from sloth.errors import SlothError

NAMES = "prediction,confidence,truncated"
TEXTS = ["a fine film", "a dull film", "a long film"]


@pytest.fixture(scope="module")
def model(train):
    return train("model=sbert")


@pytest.fixture
def predict(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda file, output, *flags: command(
        "predict", model, file, "-o", output, "--task=sentiment", *flags
    )


def masked(text):
    """With a + for what the model said of a row."""
    text = re.sub(r"(negative|neutral|positive)(.)0\.\d+\2false", "+", text)
    return re.sub(r'"prediction": "\w+", "confidence": 0\.\d+, "truncated": false', "+", text)


@pytest.mark.parametrize(
    ("encoding", "mark", "flags"),
    [
        ("utf-8", "", []),
        ("utf-8", "\ufeff", []),
        ("utf-16-le", "\ufeff", []),
        ("utf-16-be", "\ufeff", []),
        ("cp1252", "", ["--encoding=cp1252"]),
    ],
)
def test_a_csv_file_keeps_every_byte(predict, encoding, mark, flags):
    header, added = "; text ;Note;Note", ";prediction;confidence;truncated"
    lines = [
        ("sep=;", ""),
        (header, added),
        ('"007";a café film;=SUM(A1);+49 30', ";+"),
        (";;;", ""),
        ("", ""),
        (header, added),
        ('8;"a dull;\n""film""";\'=1;0,5', ";+"),
        ("9;a short row", ";;;+"),
    ]
    Path("a.csv").write_bytes((mark + "\r\n".join(own for own, _ in lines)).encode(encoding))
    predict("a.csv", "a.csv", *flags)
    assert masked(Path("a.csv").read_bytes().decode(encoding)) == mark + "\r\n".join(map("".join, lines))


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("a.csv", "text\nGood, I think\n\nBad\n", f'text,{NAMES}\n"Good, I think",+\n,+\nBad,+\n'),
        (
            "a.csv",
            "1,a fine film.\n2,a dull film.\n",
            f"column1,column2,{NAMES}\n1,a fine film.,+\n2,a dull film.,+\n",
        ),
        ("a.csv", "id,text\n1,a fine film,,\n", f"id,text,{NAMES}\n1,a fine film,+\n"),
        ("a.csv", "text,confidence\na film,1\n", f"text,input_confidence,{NAMES}\na film,1,+\n"),
        ("a.txt", 'id\ttext\n1\t"Oh" no\n', 'id\ttext\tprediction\tconfidence\ttruncated\n1\t"Oh" no\t+\n'),
    ],
)
def test_other_delimited_files_in_place(predict, name, before, after):
    Path(name).write_text(before)
    predict(name, name)
    assert masked(Path(name).read_text()) == after


def test_a_compressed_file_in_place(predict):
    Path("a.csv.gz").write_bytes(gzip.compress(b"id;text\n1;a film\n"))
    predict("a.csv.gz", "a.csv.gz")
    assert masked(gzip.decompress(Path("a.csv.gz").read_bytes()).decode()).endswith("\n1;a film;+\n")


OBJECTS = [
    ('{"text": "a } \\" film", "price": 1.10, "exact": 0.12345678901234567890123', ", +"),
    ('{" odd ": NaN,\t"meta": {"prediction": [{}, 1e400]}, "text": "caf\\u00e9"', ", +"),
    ("{", "+"),
]


@pytest.mark.parametrize("output", ["a", "b"])
@pytest.mark.parametrize(
    ("suffix", "frame", "between"), [(".jsonl", "{}\n", "\n\n"), (".json", "[\n{}\n]", ",\n")]
)
def test_json_keeps_its_spelling_and_gains_no_keys(predict, output, suffix, frame, between):
    Path(f"a{suffix}").write_text(frame.format(between.join(f"{own} }}" for own, _ in OBJECTS)))
    predict(f"a{suffix}", output + suffix)
    expected = frame.format(between.join(f"{own}{added} }}" for own, added in OBJECTS))
    assert masked(Path(output + suffix).read_text()) == expected


def test_an_earlier_prediction_in_json_is_kept(predict):
    Path("a.jsonl").write_text('{"prediction": 1, "text": "prediction", "meta": {"prediction": 2}}\n')
    predict("a.jsonl", "a.jsonl")
    kept = '{"input_prediction": 1, "text": "prediction", "meta": {"prediction": 2}, +}\n'
    assert masked(Path("a.jsonl").read_text()) == kept


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.json", '[["text", "id"], ["a film", 1.10]]'), ("a.txt", "a fine film\na dull film\n")],
)
def test_what_has_no_place_for_a_column_is_refused(predict, name, content):
    Path(name).write_text(content)
    with pytest.raises(SlothError, match="would destroy"):
        predict(name, name)
    assert Path(name).read_text() == content


def typed_table():
    return arrow.table(
        {
            "text": arrow.array(TEXTS, arrow.large_string()),
            "at": arrow.array([1, 10**18 + 1, None], arrow.timestamp("ns", "UTC")),
            "time": arrow.array([1, 2, 3], arrow.time64("ns")),
            "big": arrow.array([2**64 - 1, 1, None], arrow.uint64()),
            "small": arrow.array([1, None, 3], arrow.int8()),
            "share": arrow.array([0.1, float("inf"), None], arrow.float32()),
            "price": arrow.array([Decimal("1.10"), None, None], arrow.decimal128(12, 4)),
            "counts": arrow.array([[("a", 1)], [], None], arrow.map_(arrow.string(), arrow.int32())),
            " day ": arrow.array([datetime.date(2020, 1, 2), None, None]),
            "bytes": arrow.array([b"\xff\x00", None, None]),
        },
        metadata={"owner": "support"},
    )


@pytest.mark.parametrize("output", ["a.parquet", "b.parquet"])
def test_parquet_keeps_its_types_and_metadata(predict, output):
    parquet.write_table(typed_table(), "a.parquet", compression="zstd", row_group_size=1)
    before = parquet.read_table("a.parquet")
    predict("a.parquet", output)
    after = parquet.read_table(output)
    assert after.drop_columns(NAMES.split(",")).equals(before, check_metadata=True)
    assert parquet.read_metadata(output).row_group(0).column(0).compression == "ZSTD"


@pytest.mark.parametrize("index", [pandas.Index(["x", "y", "z"], name="key"), pandas.RangeIndex(5, 11, 2)])
def test_a_dataframe_comes_back_with_its_index(predict, index):
    columns = {
        "text": TEXTS,
        "prediction": pandas.array([1, None, 3], "Int64"),
        "size": pandas.Categorical(["s", "l", "s"], ["s", "m", "l"], ordered=True),
    }
    (frame := pandas.DataFrame(columns, index)).to_parquet("a.parquet")
    predict("a.parquet", "a.parquet")
    kept = pandas.read_parquet("a.parquet").drop(columns=NAMES.split(","))
    pandas.testing.assert_frame_equal(kept, frame.rename(columns={"prediction": "input_prediction"}))


def test_each_row_of_a_long_parquet_file_gets_its_own_answer(predict):
    parquet.write_table(arrow.table({"text": TEXTS * 7000}), "a.parquet", row_group_size=6500)
    predict("a.parquet", "b.parquet")
    answers = {(text, round(confidence, 4)) for text, _, confidence, _ in open_table("b.parquet").rows()}
    assert len(answers) == 3


def test_parquet_values_reach_a_text_file_whole(predict):
    parquet.write_table(typed_table(), "a.parquet")
    predict("a.parquet", "b.csv")
    predict("a.parquet", "b.json")
    first = rows(Path("b.csv"))[0]
    assert (first["time"], first["big"]) == ("00:00:00.000000001", str(2**64 - 1))
    assert first["bytes"].startswith("\\xff")
    assert json.loads(Path("b.json").read_text())[1]["share"] == "inf"

"""A folder of Parquet files is one table."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import command

import sloth
from sloth.data.tables import open_table
from sloth.errors import SlothError

TEXTS = ["a lovely film", "a dull plot", "the cat sleeps", "where is my order"]


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def read(folder):
    table = open_table(folder)
    return [dict(zip(table.columns, row, strict=True)) for row in table.rows()]


@pytest.mark.parametrize("name", ["part-{}.snappy.parquet", "00000{}_0"])
def test_files_are_read_in_the_order_of_their_numbers(tmp_path, name):
    for number in (10, 2, 1):
        write(tmp_path / name.format(number), number=[number, -number])
    write(tmp_path / "_temporary" / name.format(3), number=[3])
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / ".part-1.crc").touch()
    assert [row["number"] for row in read(tmp_path)] == [1, -1, 2, -2, 10, -10]


def test_partition_folders_become_columns(tmp_path):
    columns = {"text": TEXTS, "month": [10, 2, 2, None], "shop": ["007", "a/b c", "12", "12"]}
    pq.write_to_dataset(pa.table(columns), tmp_path, partition_cols=["month", "shop"])
    written = pa.table(columns).to_pylist()
    assert read(tmp_path) == [written[2], written[1], written[0], written[3]]


def test_the_columns_of_all_files_are_kept(tmp_path):
    write(tmp_path / "1.parquet", text=["a"], amount=[1])
    write(tmp_path / "2.parquet", plan=["free"], amount=[2.5], text=["b"])
    (tmp_path / "README.md").write_text("Orders")
    assert read(tmp_path) == [
        {"text": "a", "amount": 1, "plan": None},
        {"text": "b", "amount": 2.5, "plan": "free"},
    ]
    skipped, filled = open_table(tmp_path).notes
    assert "README.md" in skipped and "plan" in filled


@pytest.mark.parametrize(
    ("other", "cell", "cause"),
    [
        ("train-1.parquet", 1, "do not make one table"),
        ("test-0.parquet", "b", "several splits"),
        ("_delta_log/0.checkpoint.parquet", "b", "Delta"),
    ],
)
def test_files_that_are_not_one_table_are_refused(tmp_path, other, cell, cause):
    write(tmp_path / "train-0.parquet", text=["a"])
    write(tmp_path / other, text=[cell])
    with pytest.raises(SlothError, match=cause):
        read(tmp_path)


def test_a_damaged_file_is_named_and_not_skipped(tmp_path):
    write(tmp_path / "1.parquet", text=["a"])
    (tmp_path / "2.parquet").touch()
    with pytest.raises(SlothError, match=r"2\.parquet is damaged"):
        read(tmp_path)


def test_the_command_and_python_predict_a_folder(train, tmp_path):
    run = train()
    folder = tmp_path / "reviews"
    for day, texts in enumerate([TEXTS[:3], TEXTS[3:]]):
        write(folder / f"day={day}" / "0.parquet", text=texts, stars=pa.array([4] * len(texts), pa.int8()))
    model = sloth.load(run)
    expected = model.predict_proba(TEXTS, "sentiment")

    command("predict", run, folder, "--task", "sentiment", "-o", tmp_path / "out.parquet")
    output = pq.read_table(tmp_path / "out.parquet")
    assert output.select(["text", "day"]).to_pydict() == {"text": TEXTS, "day": [0, 0, 0, 1]}
    assert output["stars"].type == pa.int8()
    assert output["prediction"].to_pylist() == model.predict(str(folder), "sentiment")
    assert model.predict_proba(folder, "sentiment") == pytest.approx(expected)
    with pytest.raises(SlothError, match="inside the input"):
        command("predict", run, folder, "--task", "sentiment", "-o", folder / "out.parquet")
    with pytest.raises(SlothError, match="a list of texts"):
        model.predict("a lovely film " * 100, "sentiment")

"""An output never destroys an input, keeps text as it is, and says so when the disk is full."""

import io
import json
import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import xlsxwriter
from helpers import command, rows, run, start, wait_for

from sloth.data.tables import open_table, write_table
from sloth.errors import SlothError, user_errors
from sloth.files import check_no_overwrite

TABLE = "id,text\n007,a fine film\n008,a dull film\n"


@pytest.fixture(scope="module")
def model(train):
    return train("model=sbert")


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text(TABLE)


@pytest.fixture
def predict(model):
    return lambda file, output, *flags: command(
        "predict", model, file, "-o", output, "--task=sentiment", *flags
    )


@pytest.mark.parametrize("output", ["in.csv", "folder/../in.csv", "soft.csv", "hard.csv", "here/in.csv"])
def test_duplicates_protects_its_table_under_any_name(model, output):
    Path("folder").mkdir()
    Path("soft.csv").symlink_to("in.csv")
    Path("hard.csv").hardlink_to("in.csv")
    Path("here").symlink_to(".")
    with pytest.raises(SlothError, match=r"is the input in\.csv"):
        command("duplicates", model, "in.csv", "-o", output)
    assert Path("in.csv").read_text() == TABLE


def test_a_folder_that_holds_an_input_is_protected():
    Path("run/model").mkdir(parents=True)
    Path("run/model/train.csv").write_text(TABLE)
    Path("link.csv").symlink_to("run/model/train.csv")
    for source in ("run/model/train.csv", "link.csv"):
        with pytest.raises(SlothError, match="holds the input"):
            check_no_overwrite([source], ["run/model"])
    check_no_overwrite(["in.csv", "run"], ["run/new.csv", "other"])


def test_predict_protects_a_workbook(predict):
    with xlsxwriter.Workbook("book.xlsx") as book:
        for name in ("Jan", "Feb"):
            book.add_worksheet(name).write_column(0, 0, ["text", "a fine film"])
    before = Path("book.xlsx").read_bytes()
    with pytest.raises(SlothError, match="other sheets"):
        predict("book.xlsx", "book.xlsx", "--sheet=Jan")
    assert Path("book.xlsx").read_bytes() == before


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", f"Reviews of May\n{TABLE}"), ("a.json", json.dumps({"version": 1, "rows": [{"text": "a"}]}))],
)
def test_predict_protects_what_lies_around_the_rows(predict, name, content):
    Path(name).write_text(content)
    with pytest.raises(SlothError, match="all but the rows"):
        predict(name, name)
    assert Path(name).read_text() == content


def test_no_command_writes_over_the_records_of_a_run(model, predict):
    with pytest.raises(SlothError, match="would destroy data"):
        predict("in.csv", model / "model" / "model.json")
    with pytest.raises(SlothError, match="would destroy data"):
        command("compare", model, "-o", model / "metrics.json")


def test_predictions_are_added_to_a_csv_file_in_place(predict):
    path = Path("in.csv")
    path.chmod(0o600)
    predict(path, path)
    assert [(row["id"], row["text"]) for row in rows(path)] == [
        ("007", "a fine film"),
        ("008", "a dull film"),
    ]
    assert all(row["prediction"] for row in rows(path))
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("exists", [True, False])
def test_an_output_is_written_through_a_link(predict, exists):
    Path("shared").mkdir()
    if exists:
        Path("shared/out.csv").write_text("earlier")
    Path("link.csv").symlink_to("shared/out.csv")
    predict("in.csv", "link.csv")
    assert Path("link.csv").is_symlink()
    assert [row["id"] for row in rows(Path("shared/out.csv"))] == ["007", "008"]


def test_a_pipe_stays_a_pipe():
    os.mkfifo("out.csv")
    with os.fdopen(os.open("out.csv", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        write_table(Path("out.csv"), ["text"], [["a"]])
        assert pipe.read() == "text\na\n"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["predict", "export"])
def test_sigterm_leaves_nothing_half_written(model, name):
    Path("in.csv").write_text("text\n" + "".join(f"film number {row}\n" for row in range(200_000)))
    words = ["in.csv", "-o", "out.xlsx"] if name == "predict" else ["--format=onnx", "-o", "out"]
    with start(sys.executable, "-m", "sloth", name, model, "--task=sentiment", *words) as process:
        wait_for(lambda: any(Path().glob(".*.partial*")), process)
        process.terminate()
        said = process.communicate()[0]
    assert list(Path().iterdir()) == [Path("in.csv")]
    assert process.returncode == 143 and "Traceback" not in said


def test_a_signal_that_lands_in_a_finaliser_still_stops_quietly():
    script = """
import signal, time
from sloth.errors import unwinding_on_stop_signals, user_errors
class Garbage:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)
with user_errors(), unwinding_on_stop_signals():
    Garbage()
    time.sleep(60)
"""
    result = run(sys.executable, "-c", script, ok=False)
    assert (result.returncode, result.stderr) == (143, "Interrupted by SIGTERM.\n")


def test_predicting_on_our_own_file_changes_neither_text_nor_answer(predict):
    Path("in.csv").write_text("text\n=1+1\n@you were right\n'tis fine\n")
    predict("in.csv", "once.csv")
    predict("once.csv", "twice.csv")
    twice = rows(Path("twice.csv"))
    assert [row["text"] for row in twice] == ["'=1+1", "'@you were right", "'tis fine"]
    assert [row["confidence"] for row in twice] == [row["confidence"] for row in rows(Path("once.csv"))]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx"])
def test_half_an_emoji_reaches_every_format(predict, suffix):
    Path("in.jsonl").write_text('{"text": "nice lamp \\ud83d"}\n')
    predict("in.jsonl", f"out{suffix}")
    [(text, prediction, *_)] = open_table(f"out{suffix}").rows()
    assert text.startswith("nice lamp ") and prediction in ("negative", "neutral", "positive")


def test_nested_rows_are_written_as_they_came(predict):
    Path("in.jsonl").write_text('{"data": {"text": "a fine film"}}\n')
    predict("in.jsonl", "in.jsonl", "--text=data.text")
    written = json.loads(Path("in.jsonl").read_text())
    assert list(written) == ["data", "prediction", "confidence", "truncated"]
    assert written["data"] == {"text": "a fine film"}


@contextmanager
def little_room():
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("count", [1, 5000])
def test_a_workbook_on_a_full_disk_leaves_nothing_behind(count):
    with pytest.raises(SlothError, match=r"Could not write out\.xlsx: File too large"), little_room():
        write_table(Path("out.xlsx"), ["text"], ([f"text {row}"] for row in range(count)))
    assert list(Path().iterdir()) == [Path("in.csv")]


def test_standard_input_on_a_full_disk(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(TABLE.encode() * 1000)))
    with pytest.raises(SlothError, match="temporary copy of standard input"), little_room():
        open_table("-")


def test_standard_output_on_a_full_disk(monkeypatch):
    with Path("out.csv").open("w") as file:
        monkeypatch.setattr(sys, "stdout", file)
        with pytest.raises(SystemExit, match="Could not write the output"), little_room(), user_errors():
            write_table(None, ["text"], [["word " * 1000]])


def test_no_room_for_temporary_files(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr(tempfile, "_candidate_tempdir_list", lambda: ["absent"])
    with pytest.raises(SystemExit, match="room for temporary files"), user_errors():
        tempfile.gettempdir()


def test_a_signal_that_a_library_swallows_still_ends_the_command():
    program = """
import contextlib, signal, time
from sloth.errors import unwinding_on_stop_signals, user_errors
with user_errors(), unwinding_on_stop_signals():
    with contextlib.suppress(BaseException):
        signal.raise_signal(signal.SIGTERM)
    print("swallowed")
    time.sleep(60)
"""
    result = run(sys.executable, "-c", program, ok=False)
    assert (result.returncode, result.stdout) == (143, "swallowed\n")

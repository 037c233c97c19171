import functools
import http.server
import subprocess
import threading
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from sloth.data.datasets.catalog import SAMPLE_TASKS, SOURCES, fetch, load_named
from sloth.data.examples import row_key
from sloth.data.sampling import StepPlan
from sloth.errors import SlothError
from sloth.files import checksum


class Handler(http.server.SimpleHTTPRequestHandler):
    def copyfile(self, source, output):
        content = source.read()
        output.write(content[:10] if "cut" in self.path else content)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def no_pause_between_tries(monkeypatch):
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda _: None))


@pytest.fixture
def server(tmp_path):
    served = tmp_path / "served"
    served.mkdir()
    for name in ("train.csv", "test.csv", "cut.csv"):
        (served / name).write_text(f"the content of {name}\n" * 10)
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=served)
    ) as httpd:
        threading.Thread(target=httpd.serve_forever, kwargs={"poll_interval": 0.01}).start()
        httpd.url, httpd.pins = (
            f"http://127.0.0.1:{httpd.server_port}",
            {file.name: checksum(file) for file in served.iterdir()},
        )
        yield httpd
        httpd.shutdown()


def test_the_checksum_is_gits(tmp_path):
    (tmp_path / "file").write_bytes(b"a\r\n\0b")
    assert (
        checksum(tmp_path / "file")
        == subprocess.check_output(
            ["git", "hash-object", "--no-filters", tmp_path / "file"], text=True
        ).strip()
    )


def test_files_are_downloaded_once(server, tmp_path):
    pins = {name: server.pins[name] for name in ("train.csv", "test.csv")}
    assert fetch(server.url, pins, tmp_path / "data", optional="test.csv") == pins
    assert (tmp_path / "data" / "test.csv").read_text().startswith("the content of test.csv")
    assert fetch(f"{server.url}/gone", pins, tmp_path / "data") == pins


@pytest.mark.parametrize(
    ("name", "said"),
    [("cut.csv", "Could not download"), ("train.csv", "has checksum"), ("absent.csv", "HTTP 404")],
)
def test_a_bad_download_leaves_no_file(server, tmp_path, name, said):
    with pytest.raises(SlothError, match=said):
        fetch(server.url, {name: server.pins["cut.csv"]}, tmp_path / "data")
    assert not list((tmp_path / "data").iterdir())


def test_a_dropped_download_is_tried_again(server, tmp_path, monkeypatch):
    drops = iter([True, False])

    def copy(_, source, output):
        output.write(source.read(10 if next(drops) else -1))

    monkeypatch.setattr(Handler, "copyfile", copy)
    pins = {"train.csv": server.pins["train.csv"]}
    assert fetch(server.url, pins, tmp_path / "data") == pins
    assert checksum(tmp_path / "data" / "train.csv") == pins["train.csv"]


def test_with_no_network_the_message_names_the_files_and_their_place(server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(SlothError) as error:
        fetch(server.url, server.pins, tmp_path / "data")
    assert all(f"{server.url}/{name}" in str(error.value) for name in server.pins)
    assert f"Put these files in {tmp_path / 'data'}" in str(error.value)


def test_the_users_own_file_is_used_with_a_notice(server, tmp_path, capsys):
    (tmp_path / "train.csv").write_text("mine")
    found = fetch(
        server.url,
        {name: server.pins[name] for name in ("train.csv", "test.csv")},
        tmp_path,
        optional="test.csv",
    )
    assert (
        found == {"train.csv": checksum(tmp_path / "train.csv")}
        and (tmp_path / "train.csv").read_text() == "mine"
    )
    said = capsys.readouterr().err
    assert "not the pinned file" in said and "no test predictions" in said


@pytest.mark.parametrize("name", SAMPLE_TASKS)
def test_the_sample_is_large_enough_and_shares_no_text(name):
    dataset = load_named(name)
    assert len(dataset.train) >= 200 and len(dataset.dev) >= 80
    assert max(Counter(text for row in dataset.train.texts + dataset.dev.texts for text in row).values()) == 1


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("sst", (8544, 1101, 2210)),
        ("cfimdb", (1707, 245, 488)),
        ("sts", (6040, 863, 1725)),
        ("sick", (4500, 500, 4927)),
        ("sick_entailment", (4500, 500, 4927)),
    ],
)
def test_real_data_sets_have_their_pinned_rows(real_data, name, sizes):
    dataset = load_named(name)
    assert (len(dataset.train), len(dataset.dev), len(dataset.test)) == sizes
    assert dataset.files == SOURCES[name].files
    assert (dataset.test.labels is not None) == name.startswith("sick")


def test_sick_as_extra_data_is_rescaled_and_holds_no_pair_of_sts_dev_or_test(real_data):
    extra, sick, sts = map(load_named, ("sick_as_sts", "sick", "sts"))
    held_out = set(map(row_key, sts.dev.texts + sts.test.texts))
    assert held_out & set(map(row_key, sick.train.texts))
    assert not held_out & set(map(row_key, extra.train.texts))
    assert (min(extra.train.labels), max(extra.train.labels), extra.task) == (0, 5, sts.task)
    assert extra.train.labels[0] == (sick.train.labels[0] - 1) * 5 / 4


def test_sampling_shares():
    def small_share(sampling, epoch):
        plan = StepPlan([90_000, 10_000], 10, sampling, seed=0, epoch_steps=10_000, steps=30_000)
        return np.mean([plan[epoch * 10_000 + step][0] for step in range(10_000)])

    assert (small_share("proportional", 2), small_share("round_robin", 0)) == (0.1, 0.5)
    expected = [1 / (1 + 9**exponent) for exponent in (1, 0.6, 0.2)]
    assert [small_share("annealed", epoch) for epoch in range(3)] == pytest.approx(expected, abs=0.015)


def test_a_plan_can_be_entered_at_any_step():
    def plan():
        return StepPlan([25, 7], 4, "round_robin", seed=3, epoch_steps=9, steps=40)

    in_order = plan()
    for step, (source, examples) in enumerate([in_order[step] for step in range(40)]):
        assert plan()[step][0] == source and np.array_equal(plan()[step][1], examples)

"""The command line, Python, HTTP and every export give one answer. Only documented names are used."""

import csv
import json
import re
import threading
from contextlib import chdir, contextmanager
from typing import NamedTuple

import numpy as np
import pytest
import requests
import uvicorn
from helpers import command

import sloth

pytestmark = pytest.mark.slow

THINGS = ["order", "phone", "train", "book", "dog", "film"]
TEXTS = [f"the {thing} {what}" for thing in THINGS for what in ("is late", "was good", "broke", "costs more")]
PAIRS = [(text, f"my {THINGS[row % 6]} is here") for row, text in enumerate(TEXTS)]
NEW_TEXTS = ["where is my order?", "a good book", "Ünï 東京", "no", "the dog is late, " * 20]
NEW_PAIRS = [(NEW_TEXTS[0], text) for text in NEW_TEXTS[1:]] + [(NEW_TEXTS[-1], "yes")]
LABELS = {
    "binary": ["no", "yes"],
    "multiclass": ["late", "good", "broken", "costly"],
    "multilabel": ["late", "good|late", "broken", "broken|good"],
    "regression": [1.5, 2.25, 4.0, 6.5],
}
POOLER = {"head.pooling": "pooler"}
BOTH_ORDERS = {"pairs.both_orders": True, "dataset.symmetric": True}


class Case(NamedTuple):
    model: str
    kind: str
    is_pair: bool
    transformers: str  # what each export holds, as in docs/reference-exports.md. ONNX holds all
    sentence_transformers: str
    keys: dict = {}  # noqa: RUF012


CASES = {
    "cross-binary-pairs": Case("cross", "binary", True, "all", "all", POOLER | BOTH_ORDERS),
    "cross-multiclass-texts": Case("cross", "multiclass", False, "all", "refused", POOLER),
    "cross-few-shot": Case("cross", "multiclass", False, "vectors", "refused", {"few_shot": True}),
    "cross-multilabel-pairs": Case("cross", "multilabel", True, "vectors", "all"),
    "cross-regression-texts": Case("cross", "regression", False, "all", "refused", POOLER),
    "cross-ranking": Case("cross", "ranking", True, "vectors", "all"),
    "sbert-binary-pairs": Case("sbert", "binary", True, "vectors", "vectors"),
    "sbert-multiclass-pairs": Case("sbert", "multiclass", True, "vectors", "vectors"),
    "sbert-few-shot": Case("sbert", "binary", False, "vectors", "vectors", {"few_shot": True}),
    "sbert-multilabel-texts": Case("sbert", "multilabel", False, "all", "vectors", POOLER),
    "sbert-regression-pairs": Case("sbert", "regression", True, "vectors", "all"),
    "sbert-ranking": Case("sbert", "ranking", True, "vectors", "all"),
}


class Trained(NamedTuple):
    case: Case
    model: sloth.Model
    rows: list
    numbers: np.ndarray  # from Python: probabilities [rows, classes], or scores [rows, 1]


def write(path, rows, labels=None):
    header = ["text1", "text2"] if isinstance(rows[0], tuple) else ["text"]
    table = [header, *(row if isinstance(row, tuple) else [row] for row in rows)]
    if labels:
        table = [[*row, label] for row, label in zip(table, ["label", *labels * len(rows)], strict=False)]
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(table)
    return path


@pytest.fixture(scope="module", params=CASES)
def trained(request, tiny_bert, tmp_path_factory):
    case, folder = CASES[request.param], tmp_path_factory.mktemp("same")
    file = write(folder / "rows.csv", PAIRS if case.is_pair else TEXTS, LABELS.get(case.kind))
    keys = {"few_shot": False, "dataset.kind": case.kind, "max_length": 32, "wandb.mode": "disabled"}
    keys |= {"optim.lr": 3e-3, "trainer.max_steps": 20, "trainer.check_val_every_n_epoch": 20}
    keys |= {"trainer.accelerator": "cpu", "trainer.precision": "32-true"}
    model = sloth.fit(
        file, backbone=tiny_bert, model=case.model, output_dir=folder / "run", **keys | case.keys
    )
    rows = NEW_PAIRS if case.is_pair else NEW_TEXTS
    numbers = model.predict_proba(rows) if model.classes() else np.array(model.predict(rows))[:, None]
    assert np.ptp(numbers, axis=0).max() > 1e-3, "a constant would match too easily"
    return Trained(case, model, rows, numbers)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=0)


def test_the_command_line(trained, tmp_path):
    case, model, rows, numbers = trained
    command("predict", model.folder, write(tmp_path / "new.csv", rows), "-o", tmp_path / "out.jsonl")
    found = list(map(json.loads, (tmp_path / "out.jsonl").read_text(encoding="utf-8").splitlines()))
    assert [row["truncated"] for row in found] == [NEW_TEXTS[-1] in row for row in rows]
    if not model.classes():
        assert_close([row["prediction"] for row in found], numbers[:, 0])
        return
    assert [row["prediction"] for row in found] == model.predict(rows)
    for row, own in zip(found, numbers, strict=True):
        if case.kind == "multilabel":
            expected = np.where(np.isin(model.classes(), row["prediction"]), own, 1 - own).prod()
        else:
            expected = own[model.classes().index(row["prediction"])]
        assert_close(row["confidence"], expected)


@contextmanager
def served(folder):
    """`sloth serve`, listening in a thread of this process, since a new process takes seconds."""
    started, run = [], uvicorn.Server.run

    def in_a_thread(server, sockets):
        own = sockets[0].dup()
        started.extend([server, own.getsockname()[1], threading.Thread(target=run, args=(server, [own]))])
        started[-1].start()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(uvicorn.Server, "run", in_a_thread)
        patch.setattr("signal.signal", lambda *_: None)
        patch.delenv("SLOTH_API_KEY", raising=False)
        command("serve", folder, "--port", 0)
    server, port, thread = started
    try:
        yield lambda route, **body: requests.post(f"http://127.0.0.1:{port}/{route}", json=body, timeout=60)
    finally:
        server.should_exit = True
        thread.join()


def test_http(trained):
    case, model, rows, numbers = trained
    with served(model.folder) as post:
        found = post("predict", inputs=[row if case.is_pair else [row] for row in rows]).json()
        vectors = post("embed", inputs=NEW_TEXTS)
        openai = post("v1/embeddings", input=NEW_TEXTS)
    scores = [{each["label"]: each["score"] for each in row} for row in found]
    assert_close([[row[label] for label in model.classes() or ["score"]] for row in scores], numbers)
    if model.classes():
        chosen = [{each["label"] for each in row if each["chosen"]} for row in found]
        assert chosen == [{*each} if case.kind == "multilabel" else {each} for each in model.predict(rows)]
    if case.model == "cross":
        assert (vectors.status_code, openai.status_code) == (424, 400)
    else:
        assert_close(vectors.json(), model.encode(NEW_TEXTS, normalize=True))
        assert_close([each["embedding"] for each in openai.json()["data"]], vectors.json())


@pytest.mark.parametrize("format", ["onnx", "transformers", "sentence-transformers"])
def test_an_export(trained, format, tmp_path):
    case, model, rows, numbers = trained
    holds = "all" if format == "onnx" else getattr(case, format.replace("-", "_"))
    words = "export", model.folder, "--format", format, "-o", tmp_path / "out"
    if holds == "refused":
        with pytest.raises(sloth.SlothError, match="--format onnx"):
            command(*words)
        assert not any(tmp_path.iterdir())
        return
    assert ("The head is not in this export" in command(*words)) == (holds == "vectors")
    page, names = (tmp_path / "out" / "README.md").read_text(encoding="utf-8"), {}
    with chdir(tmp_path / "out"):
        exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    if holds == "all":
        assert_close(names["model"](rows), numbers)
    elif case.model == "sbert":
        assert_close(names["model"](NEW_TEXTS), model.encode(NEW_TEXTS))
    else:  # a cross-encoder's backbone, whose vectors no other door gives
        assert names["model"](rows).shape == (len(rows), 32)

"""The manual's links resolve, its reference agrees with the code, and its examples run."""

import csv
import inspect
import json
import re
import shutil
from collections import defaultdict
from functools import reduce
from multiprocessing import forkserver
from pathlib import Path

import pandas as pd
import pytest
import typer
import yaml
from helpers import best_weights, metrics, rows
from made_up import tickets
from manual import BLOCK, FORKS, PAGES, PRELOADED, ROOT, Reader, examples, text_of
from search_data import FAQ, JOBS, THINGS, save

import sloth
from sloth.cli.app import app
from sloth.data.labels.kinds import KINDS
from sloth.models.tasks import TASKS

CONF = ROOT / "conf"
SAMPLE = ROOT / "src" / "sloth" / "data" / "sample"
each_page = pytest.mark.parametrize("page", sorted(PAGES))


def spans(text):
    return re.findall(r"`([^`]+)`", text)


def anchors(path):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", path.read_text(encoding="utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_every_link_and_anchor_resolves(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", BLOCK.sub("", text_of(page))):
        file, _, anchor = link.partition("#")
        target = PAGES[page].parent / (file or page)
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    linked = re.findall(r"\]\((?:docs/)?([\w-]+\.md)\)", text_of("README.md").split("## Manual")[1])
    assert sorted([*linked, "README.md"]) == sorted(PAGES)


def test_the_pages_that_the_code_cites_exist():
    for folder in ("src", "tests", "experiments"):
        for file in (ROOT / folder).rglob("*.py"):
            assert set(re.findall(r"docs/([\w-]+\.md)", file.read_text(encoding="utf-8"))) <= set(PAGES), file


@pytest.mark.parametrize(
    "page", ["architecture.md", "development.md", "mnrl.md", "pre-concatenation.md", "sbert.md", "smart.md"]
)
def test_the_paths_in_the_contributors_pages_exist(page):
    package = ROOT / "src" / "sloth"
    for path in spans(BLOCK.sub("", text_of(page))):
        if re.fullmatch(r"[\w/*-]+(\.py|\.yaml|/)", path):
            assert any(ROOT.glob(path)) or any(package.rglob(path)), path


def reference(section):
    """The cells of each row of its tables."""
    text = text_of("reference.md").split(f"\n## {section}\n")[1].split("\n## ")[0]
    return [line.strip("| ").split(" | ") for line in text.splitlines() if line.startswith("| `")]


def flags():
    return {
        name: {
            flag for each in command.params for flag in (*each.opts, *each.secondary_opts) if flag[0] == "-"
        }
        for name, command in typer.main.get_command(app).commands.items()
    }


def keys():
    """Every value that config.yaml or a preset gives each key."""
    found = defaultdict(list)

    def collect(value, key):
        if isinstance(value, dict) and value and key not in ("recipes", "dataset.weights"):
            for name in value.keys() - {"defaults", "hydra", "_target_"}:
                collect(value[name], f"{key}.{name}".lstrip("."))
        elif key not in ("reg", "aux", "trainer"):
            found[key].append(value)

    for file in [CONF / "config.yaml", *CONF.glob("*/*.yaml")]:
        if (text := file.read_text(encoding="utf-8")) and "@package _global_" not in text:
            collect(yaml.safe_load(text), "" if file.parent == CONF else file.parent.name)
    return found


def test_the_reference_has_each_command_with_its_flags():
    documented = {}
    for names, commands, *_ in reference("Commands"):
        if names.startswith("`sloth "):
            documented[names.split()[1]] = set()
        else:
            for command in commands.split(", "):
                documented[command] |= set(spans(names))
    assert documented == flags()


def test_the_reference_has_each_preset():
    documented = {group.strip("`"): spans(names) for group, names in reference("Presets")}
    presets = {
        group.name: {file.stem for file in group.iterdir()} for group in CONF.iterdir() if group.is_dir()
    }
    elsewhere = set(spans(BLOCK.sub("", text_of("results.md") + text_of("papers.md"))))
    named = {*documented.pop("experiment"), *(span.removeprefix("experiment=") for span in elsewhere)}
    assert presets.pop("experiment") <= named
    assert {group: set(names) for group, names in documented.items()} == presets
    for choice in yaml.safe_load((CONF / "config.yaml").read_text(encoding="utf-8"))["defaults"][1:]:
        ((group, default),) = choice.items()
        assert group not in documented or default in (None, documented[group][0])


def test_the_reference_has_each_key_with_its_default():
    documented = dict(span.partition("=")[::2] for names, *_ in reference("Keys") for span in spans(names))
    known = keys()
    assert documented.keys() == known.keys()
    for key, default in documented.items():
        assert not default or yaml.safe_load(default) in known[key], key


def test_the_reference_has_each_public_name_with_its_arguments():
    documented = dict(span.partition("(")[::2] for names, _ in reference("Python") for span in spans(names))
    assert {f"sloth.{name}" for name in sloth.__all__} <= documented.keys()
    for name, arguments in documented.items():
        found = reduce(getattr, name.removeprefix("sloth.").split("."), sloth)
        if arguments:
            own = [each for each in inspect.signature(found).parameters if each != "self"]
            assert re.findall(r"\w+", arguments) == own, name


@each_page
def test_what_is_not_run_names_only_real_flags_and_keys(page):
    text, commands, known = text_of(page), flags(), keys()
    skipped = "".join(each["code"] for each in BLOCK.finditer(text) if each["skip"]).replace("\\\n", "")
    sections = {key.split(".")[0] for key in known}
    scripts = "".join(file.read_text(encoding="utf-8") for file in (ROOT / "experiments").rglob("*.py"))
    for code in [*skipped.splitlines(), *spans(BLOCK.sub("", text))]:
        words = code.split()
        if code.startswith("sloth ") and words[1] != "train":
            assert {word for word in words if re.match(r"--?[a-z]", word)} <= commands[words[1]], code
        elif code.startswith("--"):
            assert any(words[0] in own for own in commands.values()) or f'"{words[0]}"' in scripts, code
        for key, section in re.findall(r"(?<![\w.])((\w+)\.[\w.]+)=", code):
            assert section not in sections or key in known or key.rpartition(".")[0] in known, code


@pytest.fixture(scope="module")
def users_files(train, tmp_path_factory):
    """What the pages take for granted."""
    folder = tmp_path_factory.mktemp("user")
    # The files that the pages train on are replaced below, by ones that suit the checks.
    shutil.copytree(ROOT / "examples" / "files", folder, dirs_exist_ok=True)
    pairs, texts = (
        [*map(list, map(dict.values, rows(SAMPLE / f"{task}-train.csv")))]
        for task in ("paraphrase", "sentiment")
    )
    save(folder / "tickets.csv", ["id", "text1", "text2", "label"], pairs[:40])
    save(folder / "labelled.csv", ["id", "text1", "text2", "label"], pairs[40:64])
    save(folder / "new.csv", ["id", "text1", "text2"], [row[:-1] for row in pairs[64:72]])
    archive = pd.read_csv(folder / "new.csv").assign(month=[1, 2] * 4)
    archive.to_parquet(folder / "archive", partition_cols=["month"])
    save(folder / "intents.csv", ["id", "text", "label"], texts[:30])
    save(folder / "intents-test.csv", ["id", "text", "label"], texts[30:54])
    save(folder / "inbox.csv", ["id", "text"], [row[:-1] for row in texts[54:84]])
    pd.DataFrame(tickets(60)).to_csv(folder / "support.csv", index=False)
    save(folder / "faq.csv", ["question", "answer"], FAQ[:16])
    tagged = [(f"How do I {verb} my {thing}?", f"{verb}|{thing}") for thing in THINGS[:4] for verb in JOBS]
    save(folder / "tags.csv", ["text", "tags"], tagged)
    shutil.copytree(train("dataset=file", f"dataset.train={folder / 'tickets.csv'}"), folder / "runs/tickets")
    return folder


@pytest.fixture(scope="module")
def fork_server():
    """Started before a page changes the folder or the environment, because other tests share it."""
    FORKS.set_forkserver_preload(PRELOADED)
    forkserver.ensure_running()


def check_architecture(reader):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(KINDS, "smoothed", reader.names["KappaLabels"])
        patch.setitem(TASKS, "smoothed", reader.names["Smoothed"])
        keys = {"dataset.kind": "smoothed", "trainer.max_steps": 2}
        scores = sloth.fit("intents.csv", backbone="bert-tiny", **keys).evaluate("intents-test.csv")
    assert scores["metric"] == "kappa" and "kappa" in scores["intervals"]


def check_extending(reader):
    own = [code for _, code in examples("extending.md")[:3]]
    assert sum(len(code.splitlines()) for code in own) < 60
    runs = sloth.read_runs("runs/mine")
    assert len(runs) == 6 and runs["dev/sst/worst_recall"].between(0, 1).all()
    assert all(metrics(Path(folder))["hardware"]["processes"] == 2 for folder in runs["folder"])
    assert r"sst worst\_recall" in Path("table.tex").read_text(encoding="utf-8")
    assert Path("curves.pdf").read_bytes().startswith(b"%PDF")


def check_from_a_file(reader):
    answer = json.loads(next(out for line, out in reader.printed.items() if line.startswith("curl")))
    (expected,) = reader.names["model"].predict([("How do I reset my password?", "I forgot my password.")])
    assert answer[0]["label"] == str(expected)


def check_from_an_idea(reader):
    first = rows(Path("runs/try/history.csv"))[0]
    losses = {name: float(value) for name, value in first.items() if name.startswith("loss/") and value}
    total, penalty = losses.pop("loss/total"), losses.pop("loss/penalty")
    assert penalty > 0 and total == pytest.approx(sum(losses.values()) + 0.5 * penalty)
    assert "penalty" in Path("table.tex").read_text(encoding="utf-8")


def check_from_no_labels(reader):
    first, second = ({row["id"] for row in rows(Path(f"round{number}.csv"))} for number in (1, 2))
    assert len(first | second) == 60 and all(row["because"] for row in rows(Path("predictions.csv"))[:5])
    assert "mixed" in metrics(Path("runs/third"))["update"]["file"]["per_class"]
    assert any("chosen" in out for out in reader.printed.values() if out)
    assert "accuracy went from" in reader.printed[[*reader.printed][-1]]


def check_lightning(reader):
    logged = rows(Path("logs/lightning_logs/version_0/metrics.csv"))
    *during, validated = (float(row["dev/overall"]) for row in logged if row["dev/overall"])
    assert len(during) == 3 and validated == pytest.approx(max(during))
    assert Path("my-model/model.json").is_file()
    assert metrics(Path("runs/logged"))["status"] == "finished"
    assert list(Path("runs/logged/logs").rglob("events.out.*"))
    assert best_weights(Path("runs/gated"))["heads.sentiment.own.0.weight"].shape == (64, 128)


def check_search(reader):
    reranked = next(out for line, out in reader.printed.items() if "--rerank" in line)
    assert "kettle" in next(csv.DictReader(reranked.splitlines()))["document"]
    exact = sloth.load("runs/faq").search("my kettle is dirty", "faq.csv", k=3)
    assert [str(row + 1) for row in reader.names["rows"][0]] == [hit["doc_id"] for hit in exact]
    assert len(rows(Path("duplicates.csv"))) == 20


def check_serving(reader):
    assert [len(each.embedding) for each in reader.names["answer"].data] == [128, 128]


def check_shipping(reader):
    model, names = sloth.load("runs/tickets"), reader.names
    assert names["probabilities"] == pytest.approx(model.predict_proba(names["pairs"]), abs=1e-4)
    assert names["labels"] == model.predict(names["pairs"])
    exported = names["model"]
    assert exported.predict_proba(names["rows"]) == pytest.approx(
        model.predict_proba(names["rows"]), abs=1e-4
    )
    by_sloth, by_spark = (
        pd.read_parquet(path).set_index("id").sort_index()[["month", "prediction"]].astype(str)
        for path in ("archive-predictions.parquet", "spark-predictions")
    )
    assert len(by_spark) == 8 and by_spark.equals(by_sloth)


CHECKS = {
    "architecture.md": check_architecture,
    "extending.md": check_extending,
    "from-a-file.md": check_from_a_file,
    "from-an-idea.md": check_from_an_idea,
    "from-no-labels.md": check_from_no_labels,
    "lightning.md": check_lightning,
    "search.md": check_search,
    "serving.md": check_serving,
    "shipping.md": check_shipping,
}
HUB_ID = re.compile(r"\b(?:cross-encoder|distilbert|intfloat)/[\w-]+")


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted({*filter(examples, PAGES), *CHECKS}))
def test_the_examples_run(page, users_files, fork_server, hub, request, tmp_path, monkeypatch):
    code = "".join(code for _, code in examples(page))
    for name in (
        "sentence-transformers/all-MiniLM-L6-v2",
        "google/bert_uncased_L-2_H-128_A-2",
        *HUB_ID.findall(code),
    ):
        hub(name)
    if "dataset=sts" in code or "STSDataModule" in code:
        monkeypatch.setenv("SLOTH_DATA_DIR", str(request.getfixturevalue("real_data").resolve()))
    shutil.copytree(users_files, tmp_path, dirs_exist_ok=True)
    if "output_dir=runs/tickets" in code:
        shutil.rmtree(tmp_path / "runs")
    (tmp_path / "src").symlink_to(ROOT / "src")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "disabled")

    reader = Reader()
    request.addfinalizer(reader.close)
    for language, code in examples(page):
        reader.follow(language, code)
    if page in CHECKS:
        CHECKS[page](reader)

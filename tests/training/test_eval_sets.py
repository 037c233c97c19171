"""`dataset.eval`: scoring a run's saved model on further named sets."""

import random
import shutil

import numpy as np
import pytest
from helpers import best_weights, identical, metrics, rows
from scipy.stats import spearmanr
from search_data import FAQ, save, write_beir
from wandb_files import read_offline_run

import sloth
from sloth.config.composing import compose_settings
from sloth.data.datasets.catalog import SAMPLE_DIR
from sloth.data.datasets.eval_sets import read_eval_sets
from sloth.data.scores import figures
from sloth.errors import SlothError
from sloth.runtime.task_spec import TaskSpec

SIMILARITY = SAMPLE_DIR / "similarity-dev.csv"
SENTIMENT = SAMPLE_DIR / "sentiment-dev.csv"


def on_sample(name):
    return ["dataset=file", f"dataset.train={SAMPLE_DIR / f'{name}-train.csv'}"]


@pytest.fixture(scope="module")
def sts_file(tmp_path_factory):
    """Graded pairs, under other column names than the sample's."""
    pairs = [(row["text1"], row["text2"], float(row["label"]) * 0.9) for row in rows(SIMILARITY)[:30]]
    return save(
        tmp_path_factory.mktemp("sets") / "news, 2014.csv", ["sentence1", "sentence2", "score"], pairs
    )


@pytest.fixture(scope="module")
def run(train, sts_file):
    return train(
        *on_sample("similarity"), f"+dataset.eval.news={sts_file}", f"+dataset.eval.all={SIMILARITY}"
    )


def test_each_set_gets_the_scores_that_evaluate_gives(run, sts_file):
    stored = metrics(run)["eval"]
    assert list(stored) == ["news", "all"]
    assert stored["news"]["task"] == "file"
    expected = sloth.load(run).evaluate(sts_file)
    for name in ("rows", "pearson", "spearman"):
        assert stored["news"][name] == pytest.approx(expected[name])
    assert stored["news"]["intervals"].keys() == {"pearson", "spearman"}
    assert len(rows(run / "predictions" / "news-eval.csv")) == 30


def test_the_sets_change_nothing_and_can_be_added_to_a_finished_run(run, train, sts_file):
    plain = train(*on_sample("similarity"))
    assert identical(best_weights(plain), best_weights(run))
    assert metrics(plain)["dev"] == metrics(run)["dev"]
    assert "eval" not in metrics(plain)

    train(*on_sample("similarity"), f"+dataset.eval.news={sts_file}", f"output_dir={plain}", "resume=true")
    assert metrics(plain)["eval"] == {"news": metrics(run)["eval"]["news"]}
    assert sts_file.name in (plain / "config.yaml").read_text()


def test_every_logger_gets_the_test_and_evaluation_scores(train, sts_file):
    loggers = ["wandb.mode=offline", "+loggers.csv._target_=pytorch_lightning.loggers.CSVLogger"]
    run = train(
        *on_sample("similarity"), f"dataset.test={SIMILARITY}", f"+dataset.eval.news={sts_file}", *loggers
    )
    stored = metrics(run)
    summary = read_offline_run(run).summary
    (log,) = run.glob("logs/**/metrics.csv")
    last_row = rows(log)[-1]
    for split, name in [("test", "file"), ("eval", "news")]:
        key = f"{split}/{name}/spearman"
        assert summary[key] == float(last_row[key]) == stored[split][name]["spearman"]
    assert {"dev/file/loss", "grad_norm"} <= last_row.keys()


def test_overwriting_a_run_removes_its_sets(run, train, tmp_path):
    folder = shutil.copytree(run, tmp_path / "run")
    train(*on_sample("similarity"), f"output_dir={folder}", "overwrite=true")
    assert "eval" not in metrics(folder)
    assert not list(folder.glob("predictions/*-eval.csv"))


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("+dataset.eval.news=missing.csv", r"dataset\.eval\.news.*missing\.csv"),
        (f"+dataset.eval.news={SENTIMENT}", r"dataset\.eval\.news.*sentiment-dev\.csv"),
        (f"+dataset.eval.test={SIMILARITY}", "cannot be named test"),
        (f"dataset.eval={SIMILARITY}", "needs a name"),
    ],
)
def test_a_bad_set_fails_before_training(override, cause, train, tmp_path):
    with pytest.raises(SlothError, match=cause):
        train(*on_sample("similarity"), override, f"output_dir={tmp_path / 'run'}")
    assert not (tmp_path / "run").exists()


def test_a_siamese_classifier_is_scored_on_graded_pairs_by_its_cosine(train, sts_file):
    run = train(*on_sample("paraphrase"), "model=sbert", f"+dataset.eval.news={sts_file}")
    table = rows(sts_file)
    model = sloth.load(run)
    first, second = (model.encode([row[f"sentence{side}"] for row in table], normalize=True) for side in "12")
    expected = spearmanr(np.sum(first * second, axis=1), [float(row["score"]) for row in table]).statistic

    scores = metrics(run)["eval"]["news"]
    assert (scores["task"], scores["metric"]) == ("cosine", "spearman")
    assert scores["spearman"] == pytest.approx(expected, abs=1e-3)


def test_a_ranker_is_scored_by_query(train, tmp_path):
    known = save(tmp_path / "known.csv", ["question", "answer"], FAQ[:24])
    new = save(tmp_path / "new.csv", ["question", "answer"], FAQ[24:])
    sets = {"new": new, "beir": write_beir(tmp_path / "beir")}
    run = train(
        "dataset=file",
        f"dataset.train={known}",
        *(f"+dataset.eval.{name}={path}" for name, path in sets.items()),
    )
    stored = metrics(run)["eval"]
    assert stored["new"]["rows"] == len(FAQ) - 24
    for name, path in sets.items():
        assert stored[name]["ndcg@10"] == pytest.approx(sloth.load(run).evaluate(path)["ndcg@10"])


def test_a_resumed_run_scores_its_sets_and_reads_them_in_windows(train, tmp_path, monkeypatch):
    keys = [*on_sample("sentiment"), "long_texts=windows", "max_length=12", f"output_dir={tmp_path / 'run'}"]
    keys.append(f"+dataset.eval.reviews={SENTIMENT}")

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, SlothError)):
        patch.setattr("sloth.training.results.score_eval_sets", interrupt)
        train(*keys)
    assert metrics(tmp_path / "run")["status"] == "interrupted"

    run = train(*keys, "resume=true")
    assert figures(metrics(run)["eval"]["reviews"]) == pytest.approx(
        figures(sloth.load(run).evaluate(SENTIMENT))
    )
    assert {row["truncated"] for row in rows(run / "predictions" / "reviews-eval.csv")} == {"false"}


def test_a_blend_with_columns_is_scored_whole(train, tmp_path):
    def tickets(name, count):
        generator = random.Random(name)
        plans = generator.choices(["free", "paid"], k=count)
        table = [
            (f"{generator.choice(FAQ)[0]} {name} {row}", plan, {"free": "wait", "paid": "call"}[plan])
            for row, plan in enumerate(plans)
        ]
        return save(tmp_path / f"{name}.csv", ["text", "plan", "label"], table)

    keys = ["dataset=file", f"dataset.train={tickets('old', 200)}", f"dataset.dev={tickets('dev', 60)}"]
    keys += ["dataset.limit=null", "dataset.fields=[plan]", "baselines=blend"]
    later = tickets("later", 40)
    run = train(*keys, f"+dataset.eval.later={later}")
    scores = metrics(run)["eval"]["later"]
    assert scores["accuracy"] == 1  # which only the column tells
    assert figures(scores) == pytest.approx(figures(sloth.load(run).evaluate(later)))

    bare = save(tmp_path / "bare.csv", ["text", "label"], [("hello", "wait"), ("help", "call")])
    with pytest.raises(SlothError, match=r"dataset\.eval\.bare.*plan"):
        train(*keys, f"+dataset.eval.bare={bare}")


def tasks_of(tasks, **paths):
    settings = compose_settings([f"+dataset.eval.{name}={path}" for name, path in paths.items()]).dataset
    return {eval_set.name: eval_set.task for eval_set in read_eval_sets(settings, tasks, is_siamese=False)}


def test_of_several_tasks_a_set_gets_the_one_that_can_read_it(train, sts_file):
    run = train(f"+dataset.eval.news={sts_file}", f"+dataset.eval.reviews={SENTIMENT}")
    tasks = {name: scores["task"] for name, scores in metrics(run)["eval"].items()}
    assert tasks == {"news": "similarity", "reviews": "sentiment"}


def test_a_set_that_two_tasks_can_read_must_name_one(sts_file):
    tasks = [TaskSpec(name, "regression", ("a", "b"), "label") for name in ("sts", "sick")]
    with pytest.raises(SlothError, match=r"sts or sick.*dataset\.eval\.sts-news"):
        tasks_of(tasks, news=sts_file)
    assert tasks_of(tasks, **{"sick-news": sts_file}) == {"sick-news": "sick"}


def test_a_file_with_the_labels_of_two_tasks_gives_a_set_for_each(tmp_path):
    tasks = [TaskSpec(name, "binary", ("text",), name, ("no", "yes")) for name in ("spam", "urgent")]
    mail = save(
        tmp_path / "mail.csv", ["text", "spam", "urgent"], [("hi", "no", "yes"), ("win", "yes", "no")]
    )
    assert tasks_of(tasks, mail=mail) == {"mail-spam": "spam", "mail-urgent": "urgent"}

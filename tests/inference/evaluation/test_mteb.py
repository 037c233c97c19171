"""mteb's own `evaluate`, on tasks whose rows are in memory."""

import numpy as np
import pytest
from helpers import rows
from scipy.stats import spearmanr

import sloth
from sloth.data.datasets.catalog import SAMPLE_DIR
from sloth.errors import SlothError

pytestmark = pytest.mark.slow

PAIRS = rows(SAMPLE_DIR / "similarity-dev.csv")
FIRST, SECOND = ([row[column] for row in PAIRS] for column in ("text1", "text2"))
SCORES = [float(row["label"]) for row in PAIRS]
ON_PAIRS = ["dataset=file", f"dataset.train={SAMPLE_DIR / 'similarity-train.csv'}"]


@pytest.fixture
def evaluate(tmp_path):
    import mteb

    def main_scores(model, tasks):
        cache = mteb.ResultCache(tmp_path / "results")
        results = mteb.evaluate(model, tasks, cache=cache, co2_tracker=False, show_progress_bar=False)
        return [result.get_score() for result in results.task_results]

    return main_scores


def sts_task():
    from datasets import Dataset, DatasetDict
    from mteb.mocks import MockSTSTask

    task = MockSTSTask()
    columns = {"sentence1": FIRST, "sentence2": SECOND, "score": SCORES}
    task.dataset = DatasetDict(test=Dataset.from_dict(columns))
    task.data_loaded = True
    task.min_score = 0
    task.max_score = 5
    return task


def test_mteb_scores_the_models_vectors_and_not_those_of_an_earlier_one(train, evaluate, tmp_path):
    scores = []
    for learning_rate in (1e-5, 1e-2):  # into one folder, and with one cache of mteb's results
        keys = [
            "model=sbert",
            f"optim.lr={learning_rate}",
            f"output_dir={tmp_path / 'run'}",
            "overwrite=true",
        ]
        model = sloth.load(train(*ON_PAIRS, *keys))
        cosines = np.sum(model.encode(FIRST, normalize=True) * model.encode(SECOND, normalize=True), axis=1)
        (score,) = evaluate(model, sts_task())
        assert score == pytest.approx(spearmanr(cosines, SCORES).statistic, abs=1e-3)
        scores.append(score)
    assert scores[0] != pytest.approx(scores[1], abs=1e-3)


def test_other_kinds_of_task_run(train, evaluate):
    from mteb import mocks

    model = sloth.load(train("model=sbert"))
    tasks = [mocks.MockRetrievalTask(), mocks.MockClassificationTask(), mocks.MockPairClassificationTask()]
    scores = evaluate(model, tasks)
    assert len(scores) == 3
    assert all(0 < score <= 1 for score in scores)


def test_a_cross_encoder_is_refused(train, evaluate):
    with pytest.raises(SlothError, match="siamese"):
        evaluate(sloth.load(train(*ON_PAIRS, "model=cross")), sts_task())

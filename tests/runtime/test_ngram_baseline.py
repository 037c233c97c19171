"""The n-gram baseline in NumPy, against the scikit-learn pipeline that stored models were fitted with."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import normalize

from sloth.models.tasks import make_task
from sloth.runtime.baselines import read_baselines, stored_arrays
from sloth.runtime.baselines.hashing import BUCKETS, WORD, count_ngrams
from sloth.runtime.task_spec import TaskSpec
from sloth.training.baselines.ngrams import NgramLearner

ANALYZERS = {
    "words": {"tokenizer": WORD.findall, "token_pattern": None, "ngram_range": (1, 2)},
    "short": {"analyzer": "char_wb", "ngram_range": (1, 2)},
    "long": {"analyzer": "char_wb", "ngram_range": (3, 5)},
}
TEXTS = [
    "",
    " \t\n",
    "a",
    "I am so, so glad: it ARRIVED, it arrived!",
    "two  spaces\tand\u00a0other\u2003gaps\x1cand\x00nulls",
    "İstanbul ΟΔΟΣ Straße cafe\u0301",
    "这家酒店很好 🙂👍🏽",
    "नमस्ते दुनिया",
    "a_b 3.14 " + "long" * 50,
]


def their_counts(kind, texts):
    hasher = HashingVectorizer(**ANALYZERS[kind], n_features=BUCKETS, alternate_sign=False, norm=None)
    return hasher.transform(texts)


def their_tf_idf(kind, texts, arrays):
    counts = their_counts(kind, texts)[:, arrays[kind]]
    counts.data = 1 + np.log(counts.data)
    return normalize(counts.toarray() * arrays[f"{kind}_idf"])


@pytest.mark.parametrize("kind", ANALYZERS)
def test_ngrams_are_hashed_as_scikit_learn_hashes_them(kind):
    texts, buckets, counts = count_ngrams(TEXTS)[kind]
    ours = sparse.csr_matrix((counts, (texts, buckets)), shape=(len(TEXTS), BUCKETS))
    assert (ours != their_counts(kind, TEXTS)).nnz == 0


@pytest.mark.parametrize("columns", [("text",), ("a", "b")])
def test_stored_ngrams_give_the_outputs_of_scikit_learns_features(columns):
    spec = TaskSpec("task", "multiclass", columns, "label", (0, 1, 2))
    rows = [(first, second)[: len(columns)] for first in TEXTS for second in TEXTS[2:5]]
    fitted = NgramLearner().fit(make_task(spec), rows[:18], [0, 1, 2] * 2 + [0] * 4 + [1] * 4 + [2] * 4)

    blocks = []
    for kind in ANALYZERS:
        sides = [their_tf_idf(kind, texts, fitted.arrays) for texts in zip(*rows, strict=True)]
        if spec.is_pair:
            u, v = sides
            sides = [abs(u - v), u * v, 3 * (u * v).sum(1, keepdims=True)]
        blocks += sides
    expected = np.hstack(blocks) @ fitted.arrays["weight"] + fitted.arrays["bias"]

    stored = stored_arrays({"task": {"ngrams": fitted}})
    restored = read_baselines(stored, spec, ["ngrams"])["ngrams"]
    np.testing.assert_allclose(restored.outputs(rows), expected, atol=1e-5)
    np.testing.assert_array_equal(restored.outputs(rows[-1:]), restored.outputs(rows)[-1:])
    assert restored.outputs([]).shape == (0, 3)

    del stored["task/ngrams/long_idf"]
    with pytest.raises(LookupError, match="long_idf"):
        read_baselines(stored, spec, ["ngrams"])


@pytest.mark.parametrize("columns", [("text",), ("a", "b")])
def test_ngrams_that_were_fitted_on_empty_texts_give_their_bias(columns):
    spec = TaskSpec("task", "binary", columns, "label", (0, 1))
    fitted = NgramLearner().fit(make_task(spec), [("",) * len(columns)] * 4, [0, 1, 1, 1])
    broken_emoji = "half an emoji \ud83d"
    assert fitted.outputs([(broken_emoji,) * len(columns)]).tolist() == [fitted.arrays["bias"].tolist()]

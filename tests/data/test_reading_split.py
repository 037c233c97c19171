"""The held-out dev set is seeded, stratified and free of train's texts wherever it can be."""

from collections import Counter

import pytest
from helpers import load_user_dataset

from sloth.data.splits.dev_set import with_dev
from sloth.data.splits.options import SplitOptions
from sloth.errors import SlothError


def split(rows, split_seed=0):
    data = load_user_dataset([{"text1": a, "text2": b, "label": label} for a, b, label in rows])
    data = with_dev(data, SplitOptions(seed=split_seed))
    assert sorted(data.train.ids + data.dev.ids, key=int) == [str(row + 1) for row in range(len(rows))]
    return data.train, data.dev


def texts(examples):
    return {text.lower().strip("?") for row in examples.texts for text in row}


def test_seeded_and_stratified():
    rows = [(f"a {row}", f"b {row}", int(row % 10 == 0)) for row in range(1000)]
    _, dev = split(rows)
    assert Counter(dev.labels) == {0: 90, 1: 10}
    assert dev == split(rows)[1] != split(rows, split_seed=1)[1]


def test_scores_are_spread_over_the_scale():
    _, dev = split([(f"a {row}", f"b {row}", row / 100) for row in range(1000)])
    assert Counter(map(int, dev.labels)) == dict.fromkeys(range(10), 10)


def test_scores_that_are_mostly_the_highest():
    _, dev = split([(f"a {row}", f"b {row}", min(row, 8) / 2) for row in range(200)])
    assert min(dev.labels) < max(dev.labels) == 4


def test_chains_of_shared_texts_stay_on_one_side():
    rows = [(f"q {group} {i}", f"Q {group} {i + 1}?", i % 2) for group in range(100) for i in range(4)]
    train, dev = split(rows)
    assert len(dev) == 40
    assert texts(train).isdisjoint(texts(dev))


def test_a_few_large_groups_are_still_kept_apart():
    train, dev = split([(f"query {row // 20}", f"answer {row}", row % 2) for row in range(100)])
    assert len(dev) == 20
    assert texts(train).isdisjoint(texts(dev))


def test_one_text_in_every_row_splits_with_a_warning(capsys):
    train, dev = split([("the one query", f"answer {row // 2}", row // 2 % 2) for row in range(200)])
    assert 18 <= len(dev) <= 24
    assert set(train.texts).isdisjoint(dev.texts)
    assert "may flatter" in capsys.readouterr().err


def test_a_class_with_one_row_stays_in_train():
    train, _ = split([(f"a {row}", f"b {row}", row % 2 if row else 2) for row in range(40)])
    assert 2 in train.labels


def test_too_few_rows():
    with pytest.raises(SlothError, match=r"dataset\.dev="):
        split([("a", "b", 0), ("c", "d", 1)])


@pytest.mark.parametrize("seed", range(5))
def test_large_groups_do_not_skew_the_classes(seed):
    rows = [("the catalogue", f"item {row}", int(row % 20 == 0)) for row in range(1400)]
    rows += [(f"offer {row // 100}", f"rival {row}", int(row % 100 < 24)) for row in range(300)]
    rows += [(f"shop {row // 3}", f"product {row}", int(row % 10 == 0)) for row in range(300)]
    train, dev = split(rows, split_seed=seed)
    assert sum(dev.labels) / len(dev) == pytest.approx(172 / 2000, abs=0.015)
    assert texts(train).isdisjoint(texts(dev))

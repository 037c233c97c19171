import json

import numpy as np
import pandas
import pytest
from helpers import load_user_dataset
from search_data import FAQ, save, write_beir

from sloth.data.collection import NEGATIVE, Hits
from sloth.data.datasets.beir import BeirFolder
from sloth.data.datasets.corpus import read_corpus
from sloth.data.examples import plain
from sloth.data.ranking_metrics import score_rankings
from sloth.data.splits.dev_set import with_dev
from sloth.errors import SlothError

WRONG = [answer for _, answer in FAQ[::-1]]
LAYOUTS = {
    "pairs": (lambda q, a, w: {"question": q, "answer": a}, [1]),
    "ones": (lambda q, a, w: {"text1": q, "text2": a, "label": 1}, [1]),
    "positive first": (lambda q, a, w: {"positive": a, "anchor": q}, [1]),
    "triplets": (lambda q, a, w: {"anchor": q, "positive": a, "negative": w}, [1, NEGATIVE]),
    "gaps": (lambda q, a, w: {"question": q, "answer": a, "negative_1": w, "negative_2": ""}, [1, NEGATIVE]),
    "lists": (lambda q, a, w: {"query": q, "pos": [a], "neg": [w, w + "!"]}, [1, NEGATIVE, NEGATIVE]),
}


def whole(source, **keys):
    return load_user_dataset(source, **keys)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_clear_file_is_a_ranking(layout):
    make, grades = LAYOUTS[layout]
    dataset = whole([make(*pair, wrong) for pair, wrong in zip(FAQ, WRONG, strict=True)])
    assert dataset.task.kind == "ranking"
    assert dataset.train.labels == grades * len(FAQ)
    assert dataset.train.texts[:: len(grades)] == FAQ


def test_triplets_with_no_header_need_only_their_kind():
    dataset = whole([(*pair, wrong) for pair, wrong in zip(FAQ, WRONG, strict=True)], kind="ranking")
    assert dataset.train.texts[:2] == [FAQ[0], (FAQ[0][0], WRONG[0])]


@pytest.mark.parametrize(("no", "yes", "grades"), [(0, 1, [1, 0]), ("no", "yes", [1, 0]), (0, 3, [3, 0])])
def test_labelled_pairs_rank_only_when_asked(no, yes, grades):
    rows = [
        {"question": question, "answer": text, "label": label}
        for (question, answer), wrong in zip(FAQ, WRONG, strict=True)
        for text, label in ((answer, yes), (wrong, no))
    ]
    assert whole(rows).task.kind == "binary"
    assert whole(rows, kind="ranking").train.labels == grades * len(FAQ)


def test_other_columns_of_a_faq_are_no_grades():
    rows = [{"question": q, "answer": a, "topic": q[9:12], "views": len(a)} for q, a in FAQ]
    assert set(whole(rows, kind="ranking").train.labels) == {1}


def test_reviews_with_their_good_and_bad_sides_are_no_ranking():
    rows = [{"positive_review": q, "negative_review": a, "rating": len(a) % 3} for q, a in FAQ]
    assert whole(rows).task.kind == "multiclass"


def test_scores_are_no_grades():
    with pytest.raises(SlothError, match="which is no grade"):
        whole([{"query": q, "document": a, "score": at / 7} for at, (q, a) in enumerate(FAQ)], kind="ranking")


def test_no_query_is_in_both_train_and_dev():
    rows = [(spell(query), f"{answer} {spell}") for query, answer in FAQ for spell in (str.lower, str.upper)]
    dataset = with_dev(load_user_dataset(rows))
    train, dev = ({plain(query) for query, _ in split.texts} for split in (dataset.train, dataset.dev))
    assert len(dev) == 4 and len(train) == 36 and train.isdisjoint(dev)


def test_empty_texts_and_unanswered_queries_are_mentioned(capsys):
    rows = [{"query": q, "document": a, "label": 1} for q, a in FAQ]
    rows += [{"query": "Why?", "document": "", "label": 1}, {"query": "Who?", "document": "No.", "label": 0}]
    whole(rows, kind="ranking")
    said = capsys.readouterr().err
    assert "skipped 1 row with an empty" in said and "1 of 41 queries have no relevant document" in said


def test_a_corpus_has_its_ids_or_row_numbers(tmp_path, capsys):
    rows = [["a", "Tea", "Boil it."], ["b", "", ""], ["007", "", "Wait."]]
    named = save(tmp_path / "named.csv", ["id", "title", "text"], rows)
    assert read_corpus(named, "document") == (["a", "007"], ["Tea Boil it.", "Wait."])
    assert "left out 1 row with an empty document, starting with id b" in capsys.readouterr().err
    faq = save(tmp_path / "faq.csv", ["question", "answer"], FAQ[:9])
    assert [read_corpus(faq, side).texts[0] for side in ("query", "document")] == list(FAQ[0])
    assert read_corpus(faq, "document").ids[:2] == ["1", "2"]
    assert read_corpus(["x", "", "y"], "document") == ([0, 2], ["x", "y"])


def test_a_repeated_id_is_refused(tmp_path):
    file = save(tmp_path / "twice.csv", ["_id", "text"], [[7, "one text"], [8, "another"], [7, "a third"]])
    with pytest.raises(SlothError, match=r"Row 3 .* repeats the _id '7' of row 1"):
        read_corpus(file, "document")


def test_judgements_of_missing_ids_are_counted_and_too_many_refused(tmp_path, capsys):
    qrels = write_beir(tmp_path) / "qrels" / "train.tsv"
    qrels.write_text(qrels.read_text() + "1\tlost\t1\n0\t3\t0\n")
    assert len(BeirFolder(tmp_path).collection("train").grades) == 30
    said = capsys.readouterr().err
    assert "1 of 32 judgements" in said and "the document 'lost'" in said and "no relevant document" in said
    qrels.write_text(qrels.read_text() + "gone\t1\t1\n")
    with pytest.raises(SlothError, match="2 of 33 judgements name an id that is missing"):
        BeirFolder(tmp_path).collection("train")
    qrels.write_text("1 0 1 1\n2\t2\n")
    with pytest.raises(SlothError, match="Line 2 of"):
        BeirFolder(tmp_path).collection("train")


def test_a_relevant_document_that_the_corpus_lacks_counts_as_not_found(tmp_path):
    qrels = write_beir(tmp_path) / "qrels" / "train.tsv"
    qrels.write_text(qrels.read_text() + "1\tlost\t1\n")
    collection = BeirFolder(tmp_path).collection("train")
    judged = score_rankings(
        collection, [Hits(np.array([*own]), np.ones(len(own))) for own in collection.grades]
    )
    assert sorted(judged.values["recall@10"])[:2] == [0.5, 1]
    assert judged.values["ndcg@10"].min() == pytest.approx(1 / (1 + 1 / np.log2(3)))


def test_a_beir_folder_may_have_numbers_for_ids_and_no_header(tmp_path):
    corpus = write_beir(tmp_path) / "corpus.jsonl"
    corpus.write_text("".join(json.dumps({"_id": at, "text": a}) + "\n" for at, (_, a) in enumerate(FAQ)))
    (tmp_path / "qrels" / "test.tsv").write_text("3\t5\t2\r\n")
    collection = BeirFolder(tmp_path).collection("test")
    assert (collection.queries.ids, collection.grades) == (["3"], [{5: 2}])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_training_file_is_a_corpus_of_its_positives(layout):
    rows = [LAYOUTS[layout][0](*pair, wrong) for pair, wrong in zip(FAQ, WRONG, strict=True)]
    assert list(zip(*(read_corpus(rows, side).texts for side in ("query", "document")), strict=True)) == FAQ


def test_a_third_text_with_no_header_is_not_lost():
    rows = [(*pair, f"It is not on page {number}.") for number, pair in enumerate(FAQ)]
    assert whole(rows).train.labels == [1, NEGATIVE] * len(FAQ)


def test_a_data_frame_s_ids_are_its_index():
    frame = pandas.DataFrame(FAQ, columns=["question", "answer"])[5:9]
    assert read_corpus(frame, "document") == read_corpus(frame["answer"], "document")
    assert read_corpus(frame, "document").ids == [5, 6, 7, 8]


def test_spaces_after_commas_and_a_remark_change_nothing(tmp_path):
    pairs = [(question, answer.replace(",", "")) for question, answer in FAQ]
    (file := tmp_path / "pairs.csv").write_text(
        "anchor, positive\n" + "".join(f"{q}, {a}\n" for q, a in pairs)
    )
    remarked = [{"anchor": q, "positive": a, "remarks": "checked"} for q, a in pairs]
    assert whole(file).train.texts == whole(remarked).train.texts == pairs


def test_triplets_with_no_queries_are_refused():
    with pytest.raises(SlothError, match="no column of queries"):
        whole([{"anchor": "", "positive": q, "negative": a} for q, a in FAQ])

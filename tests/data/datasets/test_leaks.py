"""Columns that give the label away are left out or asked about, and strong features are kept."""

import random

import pytest
from helpers import load_user_dataset
from made_up import filler

import sloth
from sloth.training.inspection.report import inspect_file

TOPICS = ["billing", "refund", "delivery", "tracking", "login", "password"]
PARENTS = dict(zip(TOPICS, ["money", "money", "parcels", "parcels", "account", "account"], strict=True))
WEIGHTS = dict(zip(TOPICS, [0.5, 0.5, 1.25, 2.0, 2.0, 3.5], strict=True))
SIZES = [60, 500]


def table(count, label_of, columns_of, seed=0):
    """Rows of random words, with a label and the further columns that `columns_of` derives from it."""
    draw = random.Random(seed)
    rows = []
    for _ in range(count):
        label = label_of(draw)
        rows.append({"text": filler(draw, 10), **columns_of(label, draw), "label": label})
    return rows


def fields(rows, **keys):
    return load_user_dataset(rows, fields="auto", label="label", **keys).task.fields


def fields_or_question(rows):
    """The fields that are read; none if the run stops to ask."""
    try:
        return fields(rows)
    except sloth.SlothError as error:
        assert "dataset.fields" in str(error)
        return ()


def spam(draw):
    return draw.choice(["spam", "not spam"])


def topic(draw):
    return draw.choice(TOPICS)


def tags(draw):
    return sorted(draw.sample(TOPICS[:4], draw.randint(1, 3)))


def score(draw):
    return round(draw.uniform(0, 5), 2)


def noisy(value, others, share, draw):
    if draw.random() < share:
        return draw.choice([other for other in others if other != value])
    return value


def blanked(value, draw, blank=""):
    return blank if draw.random() < 0.15 else value


def votes(label, draw):
    counts = dict.fromkeys(TOPICS, 0)
    counts[label] = draw.randint(2, 6)
    counts[topic(draw)] += counts[label] - 1
    return {f"n{index}": count for index, count in enumerate(counts.values())} | {"all": sum(counts.values())}


LEAKS = {
    "noisy copy": (spam, lambda label, draw: {"status": noisy(label, ["spam", "not spam"], 0.03, draw)}),
    "noisy recoded copy": (
        topic,
        lambda label, draw: {"desk": noisy(TOPICS.index(label), range(6), 0.03, draw)},
    ),
    "copy with blanks": (
        spam,
        lambda label, draw: {"folder": blanked("x" if label == "spam" else "y", draw)},
    ),
    "votes": (topic, votes),
    "class weight": (topic, lambda label, draw: {"w": WEIGHTS[label]}),
    "jittered class weight": (topic, lambda label, draw: {"w": WEIGHTS[label] + draw.gauss(0, 0.05)}),
    "sample weight": (topic, lambda label, draw: {"sample_weight": WEIGHTS[label] * draw.random()}),
    "parent": (topic, lambda label, draw: {"area": PARENTS[label]}),
    "parent with gaps": (topic, lambda label, draw: {"area": blanked(PARENTS[label], draw, "unknown")}),
    "flag of one class": (topic, lambda label, draw: {"paid_back": int(label == "refund")}),
    "one of several labels": (tags, lambda label, draw: {"main": label[0]}),
    "number of labels": (tags, lambda label, draw: {"n": len(label)}),
    "flag of one label": (tags, lambda label, draw: {"paid_back": blanked(int("refund" in label), draw)}),
    "rescaled score": (score, lambda label, draw: {"percent": blanked(20 * label, draw)}),
    "noisy score": (score, lambda label, draw: {"first": noisy(label, [0.5, 2.5, 4.5], 0.03, draw)}),
    "band of scores": (score, lambda label, draw: {"band": "upper" if label > 2.5 else "lower"}),
}


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("case", LEAKS)
def test_a_column_that_comes_from_the_label_is_left_out(case, count):
    assert fields(table(count, *LEAKS[case])) == ()


def raters(label, draw):
    first, second = draw.gauss(0, 1), draw.gauss(0, 1)
    return {"ann": label + first, "bo": label + second, "cy": label - first - second}


def yes_votes(label, draw):
    voters = draw.choice([3, 5, 7, 9])
    majority = draw.randint(voters // 2 + 1, voters)
    return {"voters": voters, "yes": majority if label == "spam" else voters - majority}


def tag_votes(label, draw):
    return {f"n_{name}": draw.randint(3, 5) if name in label else draw.randint(0, 2) for name in TOPICS[:4]}


def rare_spam(draw):
    return int(draw.random() < 0.1)


DOUBTFUL = {
    "mean of raters": (score, raters),
    "votes and their total": (spam, yes_votes),
    "votes for several labels": (tags, tag_votes),
    "noisy copy of a rare class": (rare_spam, lambda label, draw: {"flag": noisy(label, [0, 1], 0.03, draw)}),
}


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("case", DOUBTFUL)
def test_columns_that_all_but_settle_the_label_are_never_read_unasked(case, count):
    assert fields_or_question(table(count, *DOUBTFUL[case])) == ()


def customer_choices():
    def columns(label, draw):
        return {"chosen": noisy(label, TOPICS, 0.25, draw), "age": draw.gauss(TOPICS.index(label), 3)}

    return table(300, topic, columns)


def test_a_doubtful_column_stops_the_run_with_both_answers():
    with pytest.raises(sloth.SlothError, match=r'chosen may give.*\["chosen","age"\].*\["age"\]'):
        fields(customer_choices())
    assert load_user_dataset(customer_choices(), fields=["chosen"]).task.fields == ("chosen",)


def test_inspect_lists_a_doubtful_column_as_a_problem():
    assert any("chosen may give" in problem for problem in inspect_file(customer_choices()).problems)


def test_the_guess_in_a_filled_sheet_is_never_read_or_asked_about():
    sheet = table(100, topic, lambda label, draw: {"guess": noisy(label, TOPICS, 0.4, draw)})
    assert fields(sheet) == ()


def rating(label, draw):
    weights = [22, 31, 44, 2, 1] if label == "spam" else [0, 1, 7, 23, 69]
    return {"stars_given": draw.choices([1, 2, 3, 4, 5], weights)[0]}


FEATURES = {
    "rating": (lambda draw: "spam" if draw.random() < 0.2 else "not spam", rating),
    "flag": (spam, lambda label, draw: {"new_sender": noisy(int(label == "spam"), [0, 1], 0.15, draw)}),
    "likely area": (topic, lambda label, draw: {"page": noisy(PARENTS[label], PARENTS.values(), 0.25, draw)}),
    "amount": (tags, lambda label, draw: {"amount": draw.gauss(2 * ("refund" in label), 1)}),
    "length": (score, lambda label, draw: {"length": draw.gauss(label, 0.7)}),
    "named target_amount": (
        spam,
        lambda label, draw: {"target_amount": draw.gauss(2 * (label == "spam"), 1)},
    ),
    "named gold_member": (score, lambda label, draw: {"gold_member": int(draw.gauss(label, 2) > 2.5)}),
}


@pytest.mark.parametrize("count", [150, 500])
@pytest.mark.parametrize("case", FEATURES)
def test_a_strong_feature_is_kept(case, count):
    rows = table(count, *FEATURES[case])
    assert fields(rows) == tuple(name for name in rows[0] if name not in ("text", "label"))


def test_a_column_named_like_a_prediction_is_asked_about_if_it_follows_the_label():
    rows = table(300, spam, lambda label, draw: {"model_confidence": draw.gauss(label == "spam", 1)})
    with pytest.raises(sloth.SlothError, match="model_confidence may give"):
        fields(rows)
    assert fields([row | {"model_confidence": len(row["text"])} for row in rows]) == ()


def test_a_label_that_follows_a_rule_on_a_category_and_an_amount_is_no_leak():
    draw = random.Random(0)
    rows = []
    for _ in range(500):
        plan = draw.choice(["free", "silver", "gold"])
        amount = round(10 ** draw.uniform(1, 4), 2)
        label = "escalate" if plan != "free" and amount > 300 else "routine"
        rows.append({"text": filler(draw, 10), "plan": plan, "amount": amount, "label": label})
    assert fields(rows) == ("plan", "amount")

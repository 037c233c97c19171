"""The scikit-learn estimators, and `fit(X, y)`."""

import joblib
import numpy as np
import pandas as pd
import pytest
import yaml
from huggingface_hub import ModelCard
from made_up import tickets
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

import sloth
from sloth.data.datasets.catalog import SAMPLE_DIR
from sloth.errors import SlothError
from sloth.inference.model import loaded_models
from sloth.sklearn import SlothClassifier, SlothEmbedder, SlothRegressor

TEXTS = pd.Series(
    [f"{word} the {number}" for number in range(20) for word in ("good", "bad", "late")],
    index=range(100, 160),
)
QUICK = {"baselines": "none"}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", [SlothClassifier, SlothRegressor, SlothEmbedder])
@pytest.mark.parametrize(
    "check",
    [
        "estimator_cloneable",
        "estimator_repr",
        "no_attributes_set_in_init",
        "parameters_default_constructible",
        "get_params_invariance",
        "set_params",
        "do_not_raise_errors_in_init_or_set_params",
        "mixin_order",
        "valid_tag_types",
        "estimators_unfitted",
    ],
)
def test_the_estimator_checks_that_need_no_numbers(kind, check):
    getattr(estimator_checks, f"check_{check}")(kind.__name__, kind())


def test_a_grid_search_in_a_pipeline_leaves_nothing_behind(tiny_bert, tmp_path):
    lower = FunctionTransformer(lambda texts: [text.lower() for text in texts])
    pipeline = Pipeline(
        [
            ("lower", lower),
            ("model", SlothClassifier(str(tiny_bert), max_epochs=8, batch_size=8, config=QUICK)),
        ]
    )
    labels = [text.split()[0] for text in TEXTS]
    search = GridSearchCV(pipeline, {"model__lr": [1e-9, 3e-3]}, cv=2, scoring="neg_log_loss").fit(
        TEXTS, labels
    )
    assert search.best_params_ == {"model__lr": 3e-3} and list(search.predict(TEXTS)) == labels
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "classes", [["a|b", "A|B", "NA"], [-1, 7, 3], [True, False, True], ["spam", "ham", "ham"]]
)
def test_any_labels_come_back_as_they_were(tiny_bert, classes):
    labels = np.array(classes * 20)
    fitted = SlothClassifier(
        str(tiny_bert),
        max_epochs=12,
        lr=3e-3,
        batch_size=8,
        config=QUICK | {"trainer.check_val_every_n_epoch": 99},
    ).fit(TEXTS.to_numpy(), labels)
    assert list(fitted.classes_) == sorted(set(classes)) and fitted.score(TEXTS, labels) == 1
    joblib.dump(fitted, "model.joblib")
    np.testing.assert_array_equal(
        (copy := joblib.load("model.joblib")).predict_proba(TEXTS), fitted.predict_proba(TEXTS)
    )
    copy.model_.save("saved")
    assert loaded_models(saved := sloth.load("saved")).only.trained_on.hashes
    assert saved.predict(TEXTS) == labels.tolist()
    with pytest.raises(NotFittedError):
        clone(fitted).predict(TEXTS)


def test_a_frame_keeps_its_columns(tiny_bert):
    frame = pd.DataFrame(tickets(200))
    labels = frame.pop(frame.columns[-1])
    fitted = SlothClassifier(str(tiny_bert), max_epochs=1).fit(frame, labels)
    assert loaded_models(fitted.model_).ensemble().spec.fields and set(
        fitted.predict(frame[frame.columns[::-1]])
    ) <= set(labels)


def test_the_regressor_takes_pairs_and_the_embedder_feeds_any_model(tiny_bert):
    frame = pd.read_csv(SAMPLE_DIR / "similarity-dev.csv")
    pairs = frame[["text1", "text2"]].to_numpy()
    scores = (
        SlothRegressor(str(tiny_bert), max_epochs=1, config=QUICK)
        .fit(pairs, 10 * frame["label"])
        .predict(pairs)
    )
    assert scores.shape == (len(frame),) and 15 < scores.mean() < 35
    pipeline = make_pipeline(SlothEmbedder(str(tiny_bert)), LogisticRegression())
    assert cross_val_score(pipeline, TEXTS, [0, 1, 2] * 20, cv=2).mean() > 0.8
    assert SlothEmbedder(str(tiny_bert)).set_output(transform="pandas").fit_transform(
        frame[["text1", "text2"]]
    ).shape == (len(frame), 64)


def test_fit_takes_texts_and_labels_and_the_model_saves_with_a_card_for_the_hub(small, tmp_path):
    model = sloth.fit(list(TEXTS), ["up", "down", "down"] * 20, **small, **QUICK)
    model.save("published")
    assert sloth.load("published").predict_proba(TEXTS) == pytest.approx(model.predict_proba(TEXTS))
    card = ModelCard.load(tmp_path / "published" / "README.md")
    assert (
        card.data.pipeline_tag == "text-classification"
        and card.data.language == ["en"]
        and not card.data.base_model
    )
    assert {each.metric_type for each in card.data.eval_results} >= {"accuracy", "f1"}
    assert str(tmp_path.parent) not in card.content and yaml.safe_load(card.content.split("---")[1])
    with pytest.raises(SlothError, match="60 rows and 2 labels"):
        sloth.fit(list(TEXTS), ["up", "down"], **small)

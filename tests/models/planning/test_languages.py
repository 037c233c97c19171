"""Choosing a backbone by the texts, and what a model cannot read."""

import random

import pandas as pd
import pytest
import torch
from helpers import best_weights, checkpoint, command, identical, rows, stock_trainer
from made_up import fit, keyword_rows

import sloth
from sloth.config.composing import compose_settings
from sloth.config.legacy.plans import PLAN_VERSION
from sloth.lightning import CrossEncoderModule, build
from sloth.models.planning.plan import read_and_plan
from sloth.models.store.hub import presets
from sloth.models.store.tokenizer_files import read_tokenizer
from sloth.runtime.legibility import Lexicon

ENGLISH = ["The room was clean and the staff were kind", "I would not stay at this hotel again"]
FOREIGN = {
    "de": ["Das Zimmer war sauber und das Personal freundlich", "Hier werde ich nie wieder übernachten"],
    "es": ["La habitación estaba limpia y el personal era amable", "No volvería a quedarme en este hotel"],
    "fr": ["La chambre était propre et le personnel aimable", "Je ne retournerai jamais dans cet hôtel"],
    "ar": ["كانت الغرفة نظيفة والموظفون لطفاء", "لن أقيم في هذا الفندق مرة أخرى"],
    "hi": ["कमरा साफ था और कर्मचारी अच्छे थे", "मैं इस होटल में दोबारा नहीं रुकूँगा"],
    "ru": ["Номер был чистым, а персонал приветливым", "Больше не остановлюсь в этой гостинице"],
    "th": ["ห้องสะอาดและพนักงานใจดี", "จะไม่พักโรงแรมนี้อีกแล้ว"],
    "zh": ["房间很干净，员工也很友好", "我不会再住这家酒店了"],
}
NONSENSE = ["asdf qwer zxcv", "sdkfjh wefkj", "", "?!?!", FOREIGN["zh"][0], FOREIGN["ar"][0]]


def table(texts, count=20):
    return [(f"{texts[row % len(texts)]} {row}", ("good", "bad")[row % 2]) for row in range(count)]


def planned(train, *keys):
    return read_and_plan(compose_settings(["dataset=file", *keys]), {"train": train}).settings


@pytest.fixture(scope="module")
def backbones(hub):
    for name in ("minilm", "multilingual", "e5-small"):
        hub(presets()[name])


@pytest.mark.slow
@pytest.mark.parametrize(
    "texts", [*FOREIGN.values(), ENGLISH * 4 + FOREIGN["es"], ENGLISH * 9 + FOREIGN["zh"]]
)
def test_other_languages_get_the_multilingual_backbone(backbones, texts, capsys):
    settings = planned(table(texts))
    assert settings.presets["backbone"] == "multilingual" and settings.backbone.rows_in_use
    assert "% of the texts" in capsys.readouterr().err
    assert planned(table(texts), "backbone=multilingual").baselines == "auto"  # and it is not refused


@pytest.mark.slow
def test_english_gets_an_english_backbone(backbones):
    chosen = [planned(table(ENGLISH, count), *keys) for count, *keys in [(20,), (200,), (200, "model=sbert")]]
    assert [each.presets["backbone"] for each in chosen] == ["minilm", "e5-small", "minilm"]
    assert [each.baselines for each in chosen] == ["blend", "blend", "auto"]


@pytest.mark.slow
def test_product_names_are_judged_by_their_ordinary_words(backbones):
    english = ["zorvex kx-tg4b cordless phone black", "quillo dwx-9rv inkjet printer cartridge cyan"]
    german = ["Zorvex KX-TG4B schnurloses Telefon schwarz", "Quillo DWX-9RV Druckerpatrone für Tintendrucker"]
    hindi = ["yeh phone bahut accha hai lekin battery jaldi khatam hoti hai", "mujhe paise wapas chahiye"]
    chosen = [planned(table(texts)).presets["backbone"] for texts in (english, german, hindi)]
    assert chosen == ["minilm", "multilingual", "multilingual"]


@pytest.mark.slow
@pytest.mark.parametrize("language", ["ar", "hi", "ru", "th", "zh"])
def test_a_backbone_that_cannot_read_the_texts_is_refused(backbones, language):
    with pytest.raises(sloth.SlothError, match=r"cannot read 100% .* Use backbone=multilingual"):
        planned(table(FOREIGN[language]), "backbone=minilm")
    assert planned(table(FOREIGN[language]), "backbone=minilm", "backbone.check_language=false")


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{}, {"head": "mlp"}, {"few_shot": False}])
def test_no_head_is_sure_of_nonsense(backbones, tmp_path, keys):
    keys = keys | {"dataset.dev_fraction": 0.25, "trainer.max_steps": 12, "wandb.mode": "disabled"}
    model, texts = sloth.fit(table(ENGLISH), output_dir=tmp_path / "run", **keys), [*ENGLISH, *NONSENSE]
    sureness = model.predict_proba(texts).max(1)
    assert sureness[:2].min() > 0.7 and sureness[2:].max() < 0.51
    pd.DataFrame({"text": texts, "id": range(len(texts))}).to_csv(tmp_path / "new.csv", index=False)
    command(
        "predict", tmp_path / "run", tmp_path / "new.csv", "--min-confidence=0.6", "-o", tmp_path / "out.csv"
    )
    found = [(row["unreadable"], bool(row["prediction"])) for row in rows(tmp_path / "out.csv")]
    assert found == [("false", True)] * 2 + [("true", False)] * len(NONSENSE)


def test_any_model_flags_a_script_that_it_lacks(tiny_bert, tmp_path):
    fit(keyword_rows(), tmp_path / "run", tiny_bert)
    (tmp_path / "new.csv").write_text(f"text\ngreat box\n{FOREIGN['ru'][1]}\n", encoding="utf-8")
    command("predict", tmp_path / "run", tmp_path / "new.csv", "-o", tmp_path / "out.csv")
    known, unknown = rows(tmp_path / "out.csv")
    assert (known["unreadable"], unknown["unreadable"]) == ("false", "true")
    assert float(unknown["confidence"]) == pytest.approx(0.5, abs=0.01)


def test_only_the_rows_in_use_have_an_optimiser_state_and_they_learn_as_before(tiny_bert, tmp_path):
    for name, only in (("all", False), ("some", True)):
        fit(
            keyword_rows(),
            tmp_path / name,
            tiny_bert,
            **{"backbone.rows_in_use": only, "optim.weight_decay": 0},
        )
    states = checkpoint(tmp_path / "some")["optimizer_states"][0]["state"].values()
    assert max(len(each["exp_avg"]) for each in states) <= 128  # the positions
    torch.testing.assert_close(
        best_weights(tmp_path / "some"), best_weights(tmp_path / "all"), atol=1e-5, rtol=0
    )
    CrossEncoderModule.load_from_checkpoint(tmp_path / "some/checkpoints/last.ckpt").save(
        tmp_path / "again/model"
    )
    assert identical(best_weights(tmp_path / "again"), best_weights(tmp_path / "some"))


def test_a_fit_of_the_rows_in_use_resumes_exactly(tiny_bert, tmp_path):
    def fitted(epochs, **keys):
        optim = {"schedule": "constant", "warmup": 0}
        module, data = build(
            keyword_rows(), backbone=tiny_bert, reg="smart", optim=optim, **{"backbone.rows_in_use": True}
        )
        (trainer := stock_trainer(max_epochs=epochs, limit_val_batches=0)).fit(
            module, datamodule=data, **keys
        )
        trainer.save_checkpoint(tmp_path / f"{epochs}.ckpt")
        return module.state_dict()

    fitted(1)
    assert identical(fitted(2), fitted(2, ckpt_path=tmp_path / "1.ckpt"))


@pytest.mark.slow
@pytest.mark.parametrize("keys", [[], ["budget=10m"], ["few_shot=false"]])
def test_a_resumed_run_plans_as_it_began(backbones, keys):
    settings = compose_settings(["dataset=file", *keys])
    first = read_and_plan(settings, data := {"train": table(FOREIGN["es"], 200)}).settings
    earlier = first.as_dict() | {"provenance": {"plan": PLAN_VERSION}}
    assert read_and_plan(settings, data, earlier=earlier).settings.recipe() == first.recipe()


@pytest.mark.slow
def test_among_names_a_new_name_is_no_nonsense(hub):
    tokenizer, draw = read_tokenizer(hub(presets()["minilm"]), 128), random.Random(0)
    names = ["".join(draw.choices("bdgkrzaou", k=8)) for _ in range(200)]
    found = Lexicon.of(names[:100], tokenizer).are_nonsense([*names[100:], FOREIGN["zh"][0]], tokenizer)
    assert found.tolist() == [False] * 100 + [True]

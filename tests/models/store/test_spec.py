"""One description of a model, whichever format it comes from."""

import json
import sys

import pytest
from families import write_checkpoint, write_sentence_model
from helpers import run

from sloth.models.store.identity import head_text, pipeline_text
from sloth.models.store.opening import open_model
from sloth.models.store.pretrained import starting_spec
from sloth.models.store.pretrained_spec import linear_head
from sloth.models.store.spec import MODEL_FORMAT
from sloth.runtime.spec import NeckLayer, Pipeline


@pytest.fixture(scope="module")
def sentences(tiny_bert, tmp_path_factory):
    return write_sentence_model(tmp_path_factory.mktemp("sentences"), tiny_bert, "cls")


def test_a_starting_point_says_what_a_run_can_keep(tiny_bert, sentences, tmp_path):
    def facts(folder):
        spec = starting_spec(str(folder), None)
        return spec.trained_as, spec.vector_pooling, spec.pooling_for("cross"), spec.pooling_for("sbert")

    classifier = write_checkpoint(tmp_path, tiny_bert, "bert", "AutoModelForSequenceClassification")
    assert facts(tiny_bert) == (None, None, None, None)
    assert facts(classifier) == ("cross", None, "pooler", None)
    assert facts(sentences) == ("sbert", "cls", None, "cls")


def test_it_is_read_without_torch(sentences):
    program = (
        f"from sloth.models.store.pretrained import starting_spec; starting_spec({str(sentences)!r}, None)"
    )
    run(sys.executable, "-c", f"import sys; sys.modules.update(torch=None, transformers=None); {program}")


def test_a_saved_checkpoint_has_the_spec_that_it_was_read_as(sentences, tmp_path):
    saved = open_model(sentences)
    saved.folder = tmp_path
    saved.write()
    stored = starting_spec("", str(tmp_path)).model_dump()
    assert stored == starting_spec(str(sentences), None).model_dump(include=set(stored))
    assert json.loads((tmp_path / "model.json").read_text())["format"] == MODEL_FORMAT


def test_the_texts_that_stored_indexes_have_hashed_stay_as_they_are():
    head = linear_head("mean", "auto").model_copy(update={"_target_": "own.Head", "hidden": 8})
    assert head_text(head) == (
        "HeadSettings(layers=0, width=None, dropout=0.0, layernorm=False, pooling='mean', pair='auto', "
        "prototypes=None, _target_='own.Head', hidden=8)"
    )
    assert pipeline_text(Pipeline(neck=[NeckLayer(kind="linear", size=20)], falls_back=False)) == (
        "Pipeline(neck=[NeckLayer(kind='linear', size=20, bias=True, eps=1e-05)], normalize=False, "
        "prompts={}, default_prompt=None, falls_back=False)"
    )

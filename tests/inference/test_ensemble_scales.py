import numpy as np
import pytest
import torch

import sloth
from sloth.config.settings import HeadSettings
from sloth.models.store.checkpoint_encoder import Pretrained
from sloth.models.store.pretrained import read_pretrained
from sloth.models.store.saved import SavedModel
from sloth.runtime.task_spec import TaskSpec

PAIRS = [("the cat", "a dog"), ("where is my order?", "it is late")]
LOGITS = {"activation": "identity"}
RANKING = {"kind": "ranking"}


@pytest.fixture
def save(tiny_bert, tmp_path_factory):
    def build(model="cross", kind="regression", **keys):
        torch.manual_seed(0)
        spec = TaskSpec("file", kind, ("a", "b"), "label", **keys)
        head = HeadSettings(layers=0, width=None, dropout=0, layernorm=False, pair="auto", pooling="mean")
        start = read_pretrained(tiny_bert).bare().replace(model=model, tasks=[spec], head=head, max_length=32)
        encoder = Pretrained(start).encoder()
        (saved := SavedModel.of(encoder, tmp_path_factory.mktemp("member"), "tiny")).write()
        return saved.folder

    return build


@pytest.mark.parametrize(
    ("ours", "theirs", "words"),
    [
        ({"high": 1}, {"high": 100}, "from 0 to 1 .* from 0 to 100"),
        ({"high": 4}, {"low": 1}, "from 0 to 4 .* from 1 to 5"),
        (LOGITS, {"activation": "sigmoid", "high": 1}, "logits .* from 0 to 1"),
        (LOGITS, {}, "logits .* from 0 to 5"),
        (RANKING, RANKING | {"model": "sbert"}, "logits .* cosines"),
    ],
)
def test_members_on_different_scales_are_refused(save, ours, theirs, words):
    with pytest.raises(sloth.SlothError, match=words):
        sloth.load(save(**ours), save(**theirs)).predict(PAIRS)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"low": 0.2, "high": 4.6}, {"model": "sbert"}),
        ({"activation": "sigmoid", "high": 1}, {"high": 0.98}),
        (RANKING, RANKING),
    ],
)
def test_members_on_about_one_scale_are_averaged(save, ours, theirs):
    members = save(**ours), save(**theirs)
    expected = np.mean([sloth.load(each).predict(PAIRS) for each in members], axis=0)
    assert sloth.load(*members).predict(PAIRS) == pytest.approx(expected)

"""minBERT against transformers' own models."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from transformers import AutoModel, AutoTokenizer, BertModel

from sloth.data.batch import pack
from sloth.errors import SlothError
from sloth.models.backbones.architecture import read_architecture
from sloth.models.encoders import make_backbone
from sloth.models.store.checkpoint_encoder import read_checkpoint
from sloth.models.store.hub import locate
from sloth.models.store.tokenizer_files import auto_tokenizer, read_tokenizer

PAIRS = [
    ("The café's soup was cold.", "Nobody warmed the soup, and we left before the dessert came."),
    ("Yes", "No"),
    ("Wie spät ist es? 今何時ですか", "A train leaves at nine."),
    ("It rained all week, " * 4, "Sun!"),
]


def load(folder):
    torch.manual_seed(0)  # of the pooler
    backbone = make_backbone(read_architecture(folder))
    backbone.load(read_checkpoint(folder))
    return backbone.eval(), auto_tokenizer(folder, 64)


def reference(folder):
    # The oldest checkpoints name no model type, which the Auto classes need.
    model_class = AutoModel if "model_type" in json.loads((folder / "config.json").read_text()) else BertModel
    return model_class.from_pretrained(folder, attn_implementation="eager").eval()


def padded(tokens):
    spans = list(zip(tokens.offsets[:-1], tokens.offsets[1:], strict=True))

    def pad(values, value):
        return torch.nn.utils.rnn.pad_sequence(
            [values[a:b] for a, b in spans], batch_first=True, padding_value=value
        )

    mask = pad(torch.ones_like(tokens.ids), 0)
    return {
        "input_ids": pad(tokens.ids, 1),
        "token_type_ids": pad(tokens.segments, 0),
        "attention_mask": mask,
    }


def both_hidden_states(backbone, tokenizer, theirs, slack=8):
    tokens = pack([tokenizer.join(row) for row in tokenizer.tokenize(PAIRS)], slack)
    inputs = padded(tokens)
    return backbone(tokens), theirs(**inputs).last_hidden_state[inputs["attention_mask"].bool()]


@pytest.mark.parametrize("slack", [0, 8, 10_000])
@pytest.mark.parametrize("family", ["tiny_bert", "tiny_roberta"])
def test_hidden_states_match(request, family, slack):
    folder = request.getfixturevalue(family)
    ours, theirs = both_hidden_states(*load(folder), reference(folder), slack)
    assert (ours - theirs).abs().max() < 1e-5


@pytest.mark.parametrize(
    "name",
    [
        "google/bert_uncased_L-2_H-128_A-2",
        "sentence-transformers/all-MiniLM-L6-v2",
        pytest.param("google-bert/bert-base-uncased", marks=pytest.mark.slow),
        pytest.param("FacebookAI/roberta-base", marks=pytest.mark.slow),
        pytest.param("FacebookAI/xlm-roberta-base", marks=pytest.mark.slow),
    ],
)
@torch.no_grad()
def test_real_checkpoints_match_in_tokens_and_hidden_states(hub, name):
    folder = hub(name)
    backbone, tokenizer = load(folder)
    their_tokenizer = AutoTokenizer.from_pretrained(
        hub("google-bert/bert-base-uncased") if "L-2" in name else folder
    )
    for texts in [*PAIRS, *((text,) for text, _ in PAIRS)]:
        joined, expected = tokenizer.join(tokenizer.tokenize([texts])[0]), their_tokenizer(*texts)
        assert joined.ids.tolist() == expected["input_ids"]
        assert len(joined.ids) - joined.second_segment == sum(expected.get("token_type_ids", []))
    ours, theirs = both_hidden_states(backbone, tokenizer, reference(folder))
    assert (ours - theirs).abs().max() < 1e-4


@pytest.mark.parametrize("recompute", [False, True])
def test_gradients_match(tiny_bert, recompute):
    (backbone, tokenizer), theirs = load(tiny_bert), reference(tiny_bert)
    if recompute:
        backbone.recompute_activations()
    for hidden in both_hidden_states(backbone, tokenizer, theirs):
        (hidden * torch.linspace(-1, 1, hidden.numel()).view_as(hidden).sin()).sum().backward()
    for parameter in backbone.parameters():
        parameter.data = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
    ours = backbone.export()
    for name, parameter in theirs.named_parameters():
        if not name.startswith("pooler"):
            torch.testing.assert_close(ours[name], parameter.grad, atol=1e-4, rtol=1e-4)


def test_a_text_has_the_same_tokens_alone_and_among_many(tiny_bert):
    tokenizer, rows = read_tokenizer(tiny_bert, 64), [(f"The film was {n} hours long.",) for n in range(99)]
    together = [ids.tolist() for (ids,) in tokenizer.tokenize(rows)]
    assert together == [tokenizer.tokenize([row])[0][0].tolist() for row in rows]


@pytest.mark.parametrize("family", ["tiny_bert", "tiny_roberta"])
def test_truncation_is_that_of_the_tokenizers_library(request, family):
    folder = request.getfixturevalue(family)
    random = np.random.default_rng(0)
    for limit in (8, 9, 16, 17):
        ours, theirs = read_tokenizer(folder, limit), read_tokenizer(folder, limit).backend
        theirs.enable_truncation(limit)
        for _ in range(100):
            texts = tuple(
                "".join(random.choice(list("!?,.;"), size))
                for size in random.integers(0, 20, random.integers(1, 3))
            )
            assert ours.join(ours.tokenize([texts])[0]).ids.tolist() == theirs.encode(*texts).ids


def test_pytorch_files_and_old_layer_norm_names_load(tiny_bert, tmp_path):
    shutil.copytree(tiny_bert, tmp_path, dirs_exist_ok=True)
    weights = safetensors.torch.load_file(tiny_bert / "model.safetensors")
    old = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): each
        for name, each in weights.items()
    }
    torch.save(old, tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    torch.testing.assert_close(load(tmp_path)[0].state_dict(), load(tiny_bert)[0].state_dict())


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"architectures": ["GPT2LMHeadModel"]}, "generates text"),
        ({"model_type": "homemade"}, "runs no remote code"),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type=relative_key"),
        ({"num_hidden_layers": 3}, "layer.2.attention.self.query.weight is missing"),
        ({"num_hidden_layers": 1}, "layer.1.* is left over"),
        ({"intermediate_size": 65}, r"up.weight is \[64, 32\], not \[65, 32\]"),
    ],
)
def test_loading_is_strict(tiny_bert, tmp_path, change, said):
    shutil.copytree(tiny_bert, tmp_path, dirs_exist_ok=True)
    (tmp_path / "config.json").write_text(
        json.dumps(json.loads((tiny_bert / "config.json").read_text()) | change)
    )
    with pytest.raises(SlothError, match=said):
        load(locate(str(tmp_path)))


def test_a_folder_without_a_vocabulary_is_refused(tiny_bert, tmp_path):
    shutil.copytree(tiny_bert, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("vocab.txt"))
    with pytest.raises(SlothError, match="has no vocabulary"):
        locate(str(tmp_path))

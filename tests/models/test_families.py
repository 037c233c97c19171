"""Every family of backbone against Transformers' own model, and its tokens against AutoTokenizer's."""

import json
import shutil

import pytest
import torch
from families import FAMILIES, PAIRS, TEXTS, write_checkpoint
from transformers import AutoModel, AutoTokenizer

from sloth.data.batch import pack
from sloth.errors import SlothError
from sloth.models import pooling
from sloth.models.backbones.architecture import read_architecture
from sloth.models.encoders import make_backbone
from sloth.models.store.checkpoint_encoder import read_checkpoint
from sloth.models.store.hub import locate
from sloth.models.store.tokenizer_files import auto_tokenizer


def load(folder, max_length=100):
    backbone = make_backbone(read_architecture(locate(str(folder))))
    backbone.load(read_checkpoint(folder))
    return backbone.eval(), auto_tokenizer(folder, max_length)


def both_states(folder, rows, slack=8, max_length=100, dtype=torch.float32):
    """Ours from one packed batch, and theirs a row at a time."""
    (backbone, tokenizer), model = load(folder, max_length), AutoModel.from_pretrained(folder, dtype=dtype)
    tokens = pack([tokenizer.join(row) for row in tokenizer.tokenize(rows)], slack)
    their_tokenizer = AutoTokenizer.from_pretrained(folder)
    inputs = [
        their_tokenizer(*row, truncation=True, max_length=max_length, return_tensors="pt") for row in rows
    ]
    assert tokens.ids.tolist() == [token for each in inputs for token in each["input_ids"][0].tolist()]
    return backbone, model, tokens, torch.cat([model(**each)[0][0] for each in inputs])


@pytest.mark.parametrize("slack", [8, 10_000])
@pytest.mark.parametrize("family", FAMILIES)
def test_hidden_states_and_gradients_match(tiny_bert, tmp_path, family, slack):
    folder = write_checkpoint(tmp_path, tiny_bert, family, "AutoModelForMaskedLM")
    backbone, model, tokens, theirs = both_states(folder, [*PAIRS, *((text,) for text in TEXTS)], slack)
    if slack == 8:
        backbone.recompute_activations()
    torch.testing.assert_close(ours := backbone(tokens), theirs, atol=2e-5, rtol=0)
    torch.testing.assert_close(
        backbone(tokens, selection="first"), ours[tokens.offsets[:-1]], atol=2e-5, rtol=0
    )

    for hidden in (ours, theirs):
        (hidden * torch.linspace(-9, 9, hidden.numel()).view_as(hidden).sin()).mean(0).sum().backward()
    for parameter in backbone.parameters():
        parameter.data = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
    gradients = backbone.export()
    for name, parameter in model.named_parameters():
        if not name.startswith("pooler"):
            torch.testing.assert_close(gradients[name], parameter.grad, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_attention_maps_and_each_layers_states_match(tiny_bert, tmp_path, family):
    folder = write_checkpoint(tmp_path, tiny_bert, family)
    backbone, _, tokens, _ = both_states(folder, PAIRS[:2])
    model = AutoModel.from_pretrained(folder, attn_implementation="eager")
    for ours, ids, segments in zip(
        backbone.internals(tokens),
        *(each.split(tokens.plan.lengths.tolist()) for each in tokens[:2]),
        strict=True,
    ):
        given = {"token_type_ids": segments[None]} if segments.any() else {}
        theirs = model(ids[None], **given, output_hidden_states=True, output_attentions=True)
        torch.testing.assert_close(ours.hidden_states, torch.cat(theirs.hidden_states), atol=2e-5, rtol=0)
        torch.testing.assert_close(ours.attentions, torch.cat(theirs.attentions), atol=2e-5, rtol=0)


@pytest.mark.parametrize("read", ["all", "first"])
@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_bf16_on_a_cpu_rounds_the_token_count_and_changes_no_answer(tiny_bert, tmp_path, family, read):
    backbone, tokenizer = load(write_checkpoint(tmp_path, tiny_bert, family, "AutoModelForMaskedLM"))
    tokens = pack([tokenizer.join(row) for row in tokenizer.tokenize(PAIRS)], slack=8)
    counts, found = [], []
    first = backbone.train().layers[0].qkv
    first.register_forward_hook(lambda _, inputs, __: counts.append(len(inputs[0])))
    for is_bf16 in (False, True):
        torch.manual_seed(0)
        with torch.autocast("cpu", enabled=is_bf16):
            hidden = backbone(tokens, selection=read)
        loss = (hidden * torch.arange(hidden.numel()).view_as(hidden).sin()).sum()
        found.append((hidden, *torch.autograd.grad(loss, first.weight)))
    assert counts[0] == len(tokens.ids) < counts[1] < counts[0] + 32 and counts[1] % 16 == 0
    for exact, rounded in zip(*found, strict=True):
        assert (exact - rounded).norm() < 0.05 * exact.norm()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("answerdotai/ModernBERT-base", "ModernBert"),
        ("distilbert/distilbert-base-uncased", "MinBert"),
        ("sentence-transformers/all-mpnet-base-v2", "TransformersAdapter"),
    ],
)
@torch.no_grad()
def test_real_checkpoints_match(hub, name, kind):
    rows = [*PAIRS[:2], (TEXTS[1] * 2,)]
    backbone, _, tokens, theirs = both_states(hub(name), rows, max_length=300, dtype=torch.float64)
    assert type(backbone).__name__ == kind
    # Transformers rotates in fp32 whatever the model's type, and ModernBERT magnifies that rounding.
    their_rounding = (both_states(hub(name), rows, max_length=300)[-1] - theirs).abs().max().item()
    torch.testing.assert_close(backbone.double()(tokens), theirs, atol=max(1e-4, their_rounding / 2), rtol=0)


@pytest.mark.parametrize(
    ("family", "config", "form"),
    [
        ("mpnet", {}, "bias"),
        ("albert", {}, "bias"),
        ("deberta-v2", {}, "pairs"),
        ("deberta-v2", {"conv_kernel_size": 3}, "keys"),
    ],
)
def test_sequences_share_rows_unless_they_would_mix(tiny_bert, tmp_path, family, config, form):
    backbone, _, tokens, theirs = both_states(
        write_checkpoint(tmp_path, tiny_bert, family, **config), [(text,) for text in TEXTS]
    )
    assert backbone.mask_form == form
    torch.testing.assert_close(backbone(tokens), theirs, atol=2e-5, rtol=0)


@pytest.mark.parametrize("family", ["bert", "electra"])
def test_sharded_weights_load(tiny_bert, tmp_path, family):
    whole = write_checkpoint(tmp_path / "whole", tiny_bert, family)
    shards = shutil.copytree(whole, tmp_path / "shards", ignore=shutil.ignore_patterns("*.safetensors"))
    AutoModel.from_pretrained(whole).save_pretrained(shards, max_shard_size="20KB")
    torch.testing.assert_close(load(shards)[0].export(), load(whole)[0].export())
    (last := sorted(shards.glob("*.safetensors"))[-1]).unlink()
    with pytest.raises(SlothError, match=f"has no {last.name}"):
        load(shards)


def edit(file, **changes):
    file.write_text(json.dumps((json.loads(file.read_text()) if file.exists() else {}) | changes))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"num_hidden_layers": 3}, r"layer\.2.* is missing"),
        ({"num_hidden_layers": 1}, r"layer\.1.* is left over"),
        ({"intermediate_size": 65}, "has another shape"),
        ({"num_attention_heads": 5}, "Transformers refuses this mpnet config"),
        ({"quantization_config": {"bits": 4}}, "is quantised"),
        ({"model_type": "own", "auto_map": {"AutoModel": "own.Model"}}, "runs no remote code"),
    ],
)
def test_the_adapter_loads_strictly(tiny_bert, tmp_path, change, said):
    edit(write_checkpoint(tmp_path, tiny_bert, "mpnet") / "config.json", **change)
    with pytest.raises(SlothError, match=said):
        load(tmp_path)


@pytest.mark.parametrize("has_json", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"do_lower_case": False},
        {
            "added_tokens_decoder": {
                "2000": {"content": "tortoise lives", "normalized": True, "special": False}
            }
        },
        {"tokenizer_class": "DistilBertTokenizer", "strip_accents": False},
    ],
)
def test_token_ids_are_autotokenizers(tiny_bert, tmp_path, options, has_json):
    shutil.copytree(tiny_bert, tmp_path, dirs_exist_ok=True)
    if has_json:  # one that knows nothing of the options
        AutoTokenizer.from_pretrained(tiny_bert).backend_tokenizer.save(str(tmp_path / "tokenizer.json"))
    edit(tmp_path / "tokenizer_config.json", **options)
    ours, theirs = auto_tokenizer(tmp_path, 500), AutoTokenizer.from_pretrained(tmp_path)
    found = [ours.join(row).ids.tolist() for row in ours.tokenize(PAIRS)]
    assert found == theirs(PAIRS)["input_ids"] != AutoTokenizer.from_pretrained(tiny_bert)(PAIRS)["input_ids"]


def test_a_config_cannot_name_a_kernel_to_fetch(tiny_bert, tmp_path):
    names = dict.fromkeys(["attn_implementation", "_attn_implementation"], "nobody/kernel")
    edit(write_checkpoint(tmp_path, tiny_bert, "electra") / "config.json", **names)
    assert "nobody" not in read_architecture(tmp_path).model_dump_json()


def test_a_model_with_one_segment_reads_pairs(tiny_bert, tmp_path):
    backbone, tokenizer = load(write_checkpoint(tmp_path, tiny_bert, "bert", type_vocab_size=1))
    tokens = pack([tokenizer.join(row) for row in tokenizer.tokenize(PAIRS)], 8)
    assert not tokens.segments.any() and backbone(tokens).isfinite().all()


@pytest.mark.parametrize("how", ["mean", "max"])
def test_a_device_without_segment_reduce_pools_the_same(monkeypatch, how):
    hidden, offsets = torch.arange(18.0).view(6, 3).sin(), torch.tensor([0, 1, 4, 6])
    expected = pooling.reduce_sequences(hidden, how, offsets)
    monkeypatch.setattr(pooling, "SEGMENT_DEVICES", ())
    monkeypatch.delattr(torch, "segment_reduce")
    torch.testing.assert_close(pooling.reduce_sequences(hidden, how, offsets), expected)

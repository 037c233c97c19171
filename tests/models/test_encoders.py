import pytest
import torch
from helpers import assemble, batch_of
from torch import nn

from sloth.models.backbones import attention
from sloth.models.randomness import dropout

TASKS = ["sentiment", "paraphrase", "similarity"]


@pytest.mark.parametrize("pooling", ["mean", "cls", "max", "pooler"])
@pytest.mark.parametrize("model", ["cross", "sbert"])
def test_a_row_does_not_depend_on_its_batch_mates(quick, model, pooling):
    _, datasets, encoder = assemble(*quick, f"model={model}", "head=mlp", f"head.pooling={pooling}")
    encoder.eval()
    for task in TASKS:
        together = encoder(batch_of(encoder, datasets, task, range(24)))
        alone = torch.cat([encoder(batch_of(encoder, datasets, task, [row])) for row in range(24)])
        torch.testing.assert_close(together, alone, atol=1e-5, rtol=0)
        assert together.std(0).min() > 1e-3


@pytest.mark.parametrize("pooling", ["mean", "cls", "max", "pooler"])
def test_pooling_is_what_it_says(quick, pooling):
    _, datasets, encoder = assemble(*quick, f"head.pooling={pooling}")
    batch = batch_of(encoder.eval(), datasets, "paraphrase")
    sequences = encoder.backbone(batch.tokens).split(batch.tokens.offsets.diff().tolist())
    by_hand = {
        "mean": lambda hidden: hidden.mean(0),
        "max": lambda hidden: hidden.amax(0),
        "cls": lambda hidden: hidden[0],
        "pooler": lambda hidden: encoder.backbone.pooler(hidden[0]).tanh(),
    }[pooling]
    torch.testing.assert_close(encoder.pool(batch), torch.stack(list(map(by_hand, sequences))))


def test_no_linear_layer_sees_padding_and_the_last_layer_skips_unread_tokens(quick):
    _, datasets, encoder = assemble(*quick, "head.pooling=cls")
    seen = {}
    for name, layer in encoder.backbone.layers.named_modules():
        if isinstance(layer, nn.Linear):
            layer.register_forward_hook(
                lambda _, inputs, __, name=name: seen.update({name: inputs[0].shape[:-1].numel()})
            )
    batch = batch_of(encoder, datasets, "paraphrase")
    encoder(batch)
    tokens = sum(map(encoder.tokenizer.length, batch.rows))
    assert list(seen.values()) == [tokens] * 4 + [8] * 3


def test_siamese_heads_read_what_the_papers_give_them(quick):
    _, datasets, encoder = assemble(*quick, "model=sbert")
    encoder.eval()
    for task in ("paraphrase", "similarity"):
        batch = batch_of(encoder, datasets, task)
        u, v = (encoder.pool(encoder.pack(task, [(row[side],) for row in batch.rows])) for side in (0, 1))
        if task == "paraphrase":
            expected = encoder.head(task).output(torch.cat([u, v, (u - v).abs()], dim=1))
        else:
            expected = 5 * torch.cosine_similarity(u, v)[:, None]
        torch.testing.assert_close(encoder(batch), expected)


def test_head_shapes_follow_their_keys(quick):
    def shapes(*overrides):
        head = assemble(*quick, "model=sbert", *overrides)[2].head("paraphrase")
        return [
            tuple(each.weight.shape) for each in head.modules() if isinstance(each, nn.Linear | nn.LayerNorm)
        ]

    assert shapes("head.layers=1", "head.width=256") == [(256, 96), (1, 256)]
    assert shapes("head=mlp", "head.pair=concat") == [(32, 64), (32,), (32, 32), (32,), (1, 32)]


def test_heads_stay_in_fp32_under_mixed_precision(quick):
    _, datasets, encoder = assemble(*quick, "model=sbert", "head=mlp", "head.pooling=pooler")
    with torch.autocast("cpu", torch.bfloat16):
        assert {encoder(batch_of(encoder, datasets, task)).dtype for task in TASKS} == {torch.float32}


def test_dropout_has_its_rate_its_scale_and_its_gradient():
    x = torch.full((999, 333), 2.0, requires_grad=True)
    torch.manual_seed(0)
    dropped = dropout(x, 0.1, training=True)
    is_zero = dropped == 0
    assert is_zero.float().mean().item() == pytest.approx(0.1, abs=0.002)
    assert dropped[~is_zero].unique().item() == pytest.approx(2 / 0.9, rel=1e-4)
    assert (is_zero[:, 1:] & is_zero[:, :-1]).float().mean().item() == pytest.approx(0.01, abs=0.001)
    dropped.sum().backward()
    torch.testing.assert_close(x.grad, dropped.detach() / 2)

    assert not torch.equal(dropout(x, 0.1, training=True), dropped)
    torch.manual_seed(0)
    assert torch.equal(dropout(x, 0.1, training=True), dropped)
    assert dropout(x, 0.1, training=False) is x


def test_attention_with_dropout_averages_to_attention_without(quick):
    _, datasets, encoder = assemble(*quick)
    tokens = batch_of(encoder, datasets, "sentiment").tokens
    qkv = torch.randn(len(tokens.ids), 3 * 8, generator=torch.Generator().manual_seed(0))
    exact = attention.attend(qkv, tokens.plan, heads=2, dropout_rate=0.0)
    torch.testing.assert_close(attention.attend(qkv, tokens.plan, heads=2, dropout_rate=1e-9), exact)
    torch.manual_seed(0)
    samples = torch.stack([attention.attend(qkv, tokens.plan, heads=2, dropout_rate=0.1) for _ in range(400)])
    assert (samples.mean(0) - exact).abs().mean() < 0.01 < (samples[0] - exact).abs().mean()


def test_first_token_attention_equals_full_attention_in_gradients_and_under_dropout(quick, monkeypatch):
    _, datasets, encoder = assemble(*quick)
    tokens = batch_of(encoder, datasets, "paraphrase", range(24)).tokens
    assert len(tokens.plan.masks) > 1
    torch.manual_seed(0)
    x, qkv = torch.randn(len(tokens.ids), 8, requires_grad=True), nn.Linear(8, 24)
    # A mask that depends on the key alone is the same for both, however their scores are laid out.
    monkeypatch.setattr(
        attention, "dropout", lambda weights, *_, **__: weights * (torch.arange(weights.shape[-1]) % 3)
    )
    results = []
    for context in (
        attention.attend(qkv(x), tokens.plan, heads=2, dropout_rate=0.1)[tokens.offsets[:-1]],
        attention.attend_from_first_token(x, qkv, tokens.plan, heads=2, dropout_rate=0.1),
    ):
        results.append([context, *torch.autograd.grad(context.square().sum(), [x, qkv.weight, qkv.bias])])
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-5)


def test_activation_checkpointing_replays_dropout(quick):
    gradients = []
    for recompute in ("false", "true"):
        _, datasets, encoder = assemble(*quick, f"backbone.activation_checkpointing={recompute}")
        torch.manual_seed(0)
        encoder(batch_of(encoder, datasets, "sentiment")).square().sum().backward()
        gradients.append(encoder.backbone.layers[0].qkv.weight.grad)
    assert torch.equal(*gradients)

"""SMART against values worked out without its code."""

from functools import partial

import numpy as np
import pytest
import torch
from helpers import assemble, batch_of, checkpoint, identical
from scipy.special import expit, rel_entr, softmax

from sloth.lightning.assembly import make_terms
from sloth.losses import Step
from sloth.losses.adversarial import Adversarial
from sloth.losses.bregman import Bregman

EVERY_CASE = pytest.mark.parametrize(
    ("model", "task"),
    [(model, task) for model in ("cross", "sbert") for task in ("sentiment", "paraphrase", "similarity")],
)


def divergence(task, ours, theirs):
    ours, theirs = (each.detach().double().numpy() for each in (ours, theirs))
    if task == "similarity":
        return np.mean((ours - theirs) ** 2)
    p, q = (
        softmax(each, axis=1) if task == "sentiment" else np.hstack([expit(-each), expit(each)])
        for each in (ours, theirs)
    )
    return (rel_entr(p, q) + rel_entr(q, p)).sum(axis=1).mean()


def start(quick, model, task, *overrides):
    _, datasets, encoder = assemble(*quick, f"model={model}", *overrides)
    return Step.run(encoder, batch_of(encoder, datasets, task))


@EVERY_CASE
@pytest.mark.parametrize(("epsilon", "eta"), [(0.05, 0.05), (1e-3, 0.1)])
def test_the_perturbation_stays_in_its_ball_and_beats_noise_of_its_size(quick, model, task, epsilon, eta):
    step = start(quick, model, task)
    delta = Adversarial(epsilon=epsilon, sigma=epsilon, eta=eta).perturbation(step)
    assert delta.abs().max().item() == pytest.approx(epsilon)

    def raised_by(change):
        return divergence(task, step.rerun(step.embeddings + change, same_dropout=True), step.outputs)

    noise = [raised_by(delta * torch.randn_like(delta).sign()) for _ in range(10)]
    assert raised_by(delta) > 2 * max(noise)
    assert all(parameter.grad is None for parameter in step.encoder.parameters())


@EVERY_CASE
def test_the_term_is_the_published_algorithm_worked_one_example_at_a_time(quick, model, task):
    epsilon, sigma, eta = 0.1, 0.05, 0.08
    step = start(quick, model, task, "backbone.dropout=0", "head.dropout=0")
    torch.manual_seed(1)
    value = Adversarial(epsilon=epsilon, sigma=sigma, eta=eta)(step)

    torch.manual_seed(1)
    noise = sigma * torch.randn_like(step.embeddings)
    encoder, values, at = step.encoder.double(), [], 0
    encoder.pool = lambda batch, x: torch.stack(
        [
            each.mean(0)
            for each in encoder.backbone(batch.tokens, x).split(batch.tokens.offsets.diff().tolist())
        ]
    )
    for row in step.batch.rows:
        batch = encoder.pack(task, [row])
        x = encoder.embed(batch).detach()
        delta = noise[at : at + len(x)].double().requires_grad_()
        at += len(x)
        clean, moved = encoder(batch, x).detach(), encoder(batch, x + delta)
        if task == "similarity":
            apart = (moved - clean).square()
        else:
            family = torch.distributions.Categorical if task == "sentiment" else torch.distributions.Bernoulli
            p, q = family(logits=moved), family(logits=clean)
            apart = torch.distributions.kl_divergence(p, q) + torch.distributions.kl_divergence(q, p)
        apart.sum().backward()
        delta = (delta + eta * delta.grad / delta.grad.abs().max()).clip(-epsilon, epsilon)
        values.append(divergence(task, encoder(batch, x + delta), clean))
    assert value.item() == pytest.approx(np.mean(values), rel=1e-3)


def test_the_published_radius_is_dropout_consistency_and_ours_acts(quick):
    def value(*overrides):
        settings, datasets, encoder = assemble(*quick, *overrides)
        return make_terms(settings)["siar"](
            Step.run(encoder, batch_of(encoder, datasets, "sentiment"))
        ).item()

    without_dropout_noise = value("reg=smart_paper", "reg.siar.same_dropout=true")
    assert value("reg=smart_paper") > 1e4 * without_dropout_noise
    assert value("reg=smart", "reg.siar.same_dropout=true") > 1e4 * without_dropout_noise > 0


@pytest.mark.parametrize("radius", [1e-5, 0.03, 0.1])
@pytest.mark.parametrize("model", ["cross", "sbert"])
def test_bf16_finds_the_ascent_direction_of_fp32(quick, model, radius):
    directions = []
    for is_mixed in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=is_mixed):
            step = start(quick, model, "similarity")
            # A ball that cuts nothing off, and a step that dwarfs the noise, leave only the direction.
            directions.append(Adversarial(epsilon=100, sigma=radius, eta=50).perturbation(step).flatten())
    assert torch.cosine_similarity(*directions, dim=0) > 0.8


def test_the_ascent_ignores_a_lower_precision_for_fp32_products(quick, request):
    backend = torch.backends.mkldnn.matmul  # the CPU's counterpart of TF32
    request.addfinalizer(partial(setattr, backend, "fp32_precision", backend.fp32_precision))
    backend.fp32_precision = "bf16"
    step = start(quick, "cross", "similarity")
    precisions = []
    step.encoder.backbone.register_forward_hook(lambda *_: precisions.append(backend.fp32_precision))

    Adversarial(epsilon=1e-5, sigma=1e-5, eta=1e-3).perturbation(step)

    assert precisions == ["ieee", "ieee"]  # the clean pass again, and the ascent
    assert backend.fp32_precision == "bf16"


@pytest.mark.parametrize(
    ("mixed", "radius", "used"),
    [
        (torch.bfloat16, 0.1, torch.bfloat16),
        (torch.bfloat16, 0.01, torch.float32),
        (torch.float16, 0.1, torch.float32),
    ],
)
def test_the_ascent_leaves_mixed_precision_only_where_it_must(quick, mixed, radius, used):
    step, seen = start(quick, "cross", "similarity"), set()
    step.encoder.backbone.layers[0].up.register_forward_hook(lambda *call: seen.add(call[-1].dtype))
    with torch.autocast("cpu", mixed):
        Adversarial(epsilon=radius, sigma=radius, eta=radius).perturbation(step)
    assert seen == {used}


def test_the_teacher_follows_its_formula(quick):
    _, datasets, encoder = assemble(*quick)
    term = Bregman()
    term.setup(encoder, datasets)
    weight = encoder.backbone.layers[0].up.weight
    expected = weight.detach().double().numpy().copy()
    for update in range(1, 31):
        weight.data += torch.randn_like(weight)
        term.after_update(encoder, update / 30)
        beta = 0.99 if update <= 3 else 0.999
        expected = beta * expected + (1 - beta) * weight.detach().numpy()
    np.testing.assert_allclose(term.teacher.backbone.layers[0].up.weight, expected, atol=1e-6)


@EVERY_CASE
@pytest.mark.parametrize("perturbed", [False, True])
def test_the_proximal_term_is_the_divergence_from_the_teacher(quick, model, task, perturbed):
    _, datasets, encoder = assemble(*quick, f"model={model}")
    batch, term = batch_of(encoder, datasets, task), Bregman(perturbed=perturbed)
    term.setup(encoder, datasets)
    before = encoder.eval()(batch)
    encoder.backbone.layers[0].down.weight.data *= 3
    step = Step.run(encoder.train(), batch)
    Adversarial(epsilon=0.1, sigma=0.1, eta=0.1)(step)
    outputs = step.perturbed_outputs if perturbed else step.outputs
    assert term.train()(step).item() == pytest.approx(divergence(task, outputs, before), rel=1e-3)


def test_the_checkpointed_teacher_has_had_the_last_update(train):
    common = ["reg=bregman", "reg.bregman.beta=0.5", "optim.lr=1e-2", "optim.warmup=0"]
    once, twice = (
        checkpoint(
            train(
                *common,
                "optim.schedule=constant",
                "dataset.sampling=round_robin",
                f"trainer.max_steps={steps}",
            )
        )["state_dict"]
        for steps in (1, 2)
    )
    teacher, student = (
        f"{owner}.backbone.layers.0.up.weight" for owner in ("terms.bregman.teacher", "encoder")
    )
    torch.testing.assert_close(twice[teacher], (once[teacher] + twice[student]) / 2)


@pytest.mark.parametrize("model", ["cross", "sbert"])
def test_zero_weights_give_plain_training(train, model):
    def weights(*overrides):
        state = checkpoint(train(f"model={model}", "trainer.max_steps=9", *overrides))["state_dict"]
        return {name: each for name, each in state.items() if name.startswith("encoder.")}

    assert identical(weights(), weights("reg=smart", "reg.siar.weight=0", "reg.bregman.weight=0"))


def test_in_fp16_the_ascent_and_the_final_pass_share_their_dropout_masks(quick, monkeypatch):
    masks = []

    def as_on_a_gpu(x, rate, training):
        """Whose kernels take other random numbers in another precision."""
        torch.rand(1 + torch.is_autocast_enabled("cpu"))
        masks.append(torch.rand(x.shape) > rate)
        return x * masks[-1]

    monkeypatch.setattr("sloth.models.backbones.bert.dropout", as_on_a_gpu)
    with torch.autocast("cpu", torch.float16):
        step = start(quick, "cross", "sentiment")
        in_a_pass = len(masks)
        value = Adversarial(epsilon=1e-4, sigma=1e-4, eta=1e-4)(step)
    assert torch.equal(masks[-2 * in_a_pass], masks[-in_a_pass]) and 0 < value < 1e-4

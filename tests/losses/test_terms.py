"""The task losses and the other terms, against values worked out without their code."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import assemble, batch_of
from scipy.special import expit, log_softmax, rel_entr, softmax

import sloth
from sloth.data.examples import Examples, row_key
from sloth.losses import Step
from sloth.losses.distill import Distill
from sloth.losses.l2 import L2
from sloth.losses.mnrl import MultipleNegativesRanking
from sloth.losses.noise import Noise
from sloth.losses.rdrop import RDrop

NO_DROPOUT = ["backbone.dropout=0", "head.dropout=0"]
POSITIVES = [
    ("how do i reset my password", "i forgot my password"),
    ("where is the station", "how do i get to the train"),
    ("is the shop open today", "are you open now"),
    ("what does it cost", "how much is it"),
]


def array(tensor):
    return tensor.detach().double().numpy()


def with_pairs(quick, pairs, labels, *overrides, **options):
    """A step on just these pairs, and an MNRL term that has been set up on them."""
    _, datasets, encoder = assemble(*quick, *NO_DROPOUT, *overrides)
    examples = Examples(list(map(str, range(len(pairs)))), pairs, labels)
    term = MultipleNegativesRanking(**options)
    (dataset,) = term.setup(encoder, [replace(datasets[1], train=examples)])
    return term, Step.run(encoder, batch_of(encoder, [dataset], "paraphrase", range(len(dataset.train))))


def logit_grid(encoder, pairs):
    rows = encoder.tokenizer.tokenize([(a, b) for a, _ in pairs for _, b in pairs])
    return torch.cat([encoder(encoder.pack("paraphrase", [row])) for row in rows]).view(len(pairs), -1)


def test_task_losses(quick):
    _, datasets, encoder = assemble(*quick)
    steps = {task: Step.run(encoder, batch_of(encoder, datasets, task)) for task in encoder.tasks}
    outputs = {task: array(step.outputs) for task, step in steps.items()}
    labels = {each.name: each.train.labels[:8] for each in datasets}
    classes = [["negative", "neutral", "positive"].index(label) for label in labels["sentiment"]]
    yes = expit(outputs["paraphrase"][:, 0])
    expected = {
        "sentiment": -log_softmax(outputs["sentiment"], axis=1)[range(8), classes].mean(),
        "paraphrase": -np.log(np.where(labels["paraphrase"], yes, 1 - yes)).mean(),
        "similarity": np.mean((outputs["similarity"][:, 0] - labels["similarity"]) ** 2),
    }
    assert {task: step.task_loss(step.outputs).item() for task, step in steps.items()} == pytest.approx(
        expected
    )

    task = encoder.tasks["paraphrase"]
    task.balance([0, 0, 0, 1])
    weighted = -np.where(labels["paraphrase"], 2 * np.log(yes), 2 / 3 * np.log(1 - yes)).mean()
    assert steps["paraphrase"].task_loss(steps["paraphrase"].outputs).item() == pytest.approx(weighted)


def test_rdrop_is_the_divergence_of_two_dropout_passes(quick):
    _, datasets, encoder = assemble(*quick)
    batch = batch_of(encoder, datasets, "sentiment")
    value = RDrop()(Step.run(encoder, batch)).item()
    torch.manual_seed(batch.seed)
    p, q = (softmax(array(encoder(batch)), axis=1) for _ in range(2))
    assert value == pytest.approx((rel_entr(p, q) + rel_entr(q, p)).sum(axis=1).mean(), rel=1e-3)
    assert value > 0


def test_noise_is_the_task_loss_on_perturbed_embeddings(quick):
    _, datasets, encoder = assemble(*quick, *NO_DROPOUT)
    step = Step.run(encoder, batch_of(encoder, datasets, "similarity"))
    torch.manual_seed(0)
    value = Noise(radius=0.5)(step).item()
    torch.manual_seed(0)
    outputs = encoder(step.batch, step.embeddings + torch.rand_like(step.embeddings) - 0.5)
    assert value == pytest.approx(np.mean((array(outputs)[:, 0] - datasets[2].train.labels[:8]) ** 2))
    assert value != pytest.approx(step.task_loss(step.outputs).item())


def test_l2_is_half_the_sum_of_squares(quick):
    _, datasets, encoder = assemble(*quick)
    step = Step.run(encoder, batch_of(encoder, datasets, "sentiment"))
    head = (array(encoder.head("sentiment").output.weight) ** 2).sum() / 2
    layers = (
        sum((array(each) ** 2).sum() for each in encoder.backbone.layers.parameters() if each.ndim == 2) / 2
    )
    assert (L2()(step).item(), L2(scope="all")(step).item()) == pytest.approx((head, head + layers), rel=1e-5)


def test_masked_language_modelling_matches_transformers(quick, tiny_bert, capsys):
    from transformers import BertForMaskedLM

    _, datasets, encoder = assemble(*quick, *NO_DROPOUT, "objective=mlm")
    assert "checkpoint's masked-language head" in capsys.readouterr().err
    batch = batch_of(encoder, datasets, "mlm", [3])
    step = Step.run(encoder, batch)
    labels = torch.full_like(batch.tokens.ids, -100).index_copy(0, batch.masked, batch.targets)
    expected = BertForMaskedLM.from_pretrained(tiny_bert)(batch.tokens.ids[None], labels=labels[None]).loss
    assert step.task_loss(step.outputs).item() == pytest.approx(expected.item(), rel=1e-5)


def test_masking_follows_berts_shares(quick):
    _, datasets, encoder = assemble(*quick, "objective=mlm", "dataset.limit=null")
    batch = batch_of(encoder, datasets, "mlm", range(1000))
    shown, words = batch.tokens.ids[batch.masked], len(batch.tokens.ids) - 2000
    assert len(shown) / words == pytest.approx(0.15, abs=0.01)
    assert (shown == encoder.tokenizer.mask_id).float().mean().item() == pytest.approx(0.8, abs=0.03)
    assert (shown == batch.targets).float().mean().item() == pytest.approx(0.1, abs=0.03)
    assert not {2, 3} & set(batch.targets.tolist())  # [CLS] and [SEP]


def test_siamese_mnrl_matches_sentence_transformers(quick, tiny_bert):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    term, step = with_pairs(quick, [*POSITIVES, ("no", "match")], [1, 1, 1, 1, 0], "model=sbert")
    theirs = SentenceTransformer(str(tiny_bert), device="cpu").eval()
    sides = [theirs.preprocess(list(side)) for side in zip(*POSITIVES, strict=True)]
    assert term(step).item() == pytest.approx(
        MultipleNegativesRankingLoss(theirs)(sides, None).item(), abs=1e-5
    )


def test_cross_mnrl_scores_the_grid_in_chunks_with_the_same_gradient(quick):
    term, step = with_pairs(quick, POSITIVES, [1] * 4, negatives="all", scale=30)
    weight = step.encoder.backbone.layers[0].qkv.weight
    expected = -(30 * logit_grid(step.encoder, POSITIVES)).log_softmax(1).diag().mean()
    value = term(step)
    assert value.item() == pytest.approx(expected.item(), rel=1e-4)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, weight) for each in (value, expected)), atol=1e-5, rtol=1e-3
    )


def test_cross_mnrl_holds_no_more_for_the_backward_pass_with_the_whole_grid(quick):
    def held(negatives):
        pairs = [(f"question {a} {b}", f"answer {a} {b}") for a in "abcd" for b in "abcd"]
        term, step = with_pairs(quick, pairs, [1] * 16, negatives=negatives)
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda each: sizes.append(each.numel()) or each, lambda each: each
        ):
            term(step)
        return sum(sizes)

    assert held("all") < 1.1 * held(1)


def test_sampled_negatives_come_from_the_grid(quick):
    term, step = with_pairs(quick, POSITIVES[:3], [1] * 3, negatives=1, scale=30)
    grid = 30 * array(logit_grid(step.encoder, POSITIVES[:3]))
    options = [
        [np.logaddexp(0, grid[row, other] - grid[row, row]) for other in range(3) if other != row]
        for row in range(3)
    ]
    possible = np.array([(a + b + c) / 3 for a in options[0] for b in options[1] for c in options[2]])
    values = {round(term(step).item(), 5) for _ in range(12)}
    assert len(values) > 1 and all(np.abs(possible - value).min() < 1e-4 for value in values)


def test_a_duplicate_by_a_chain_is_never_a_negative(quick):
    pairs = [("text a", "text b"), ("text c", "text d"), POSITIVES[0], ("Text B!", "text c")]
    term, step = with_pairs(quick, pairs, [1] * 4, negatives="all", scale=30)
    # The pair that links the first two is not in this batch.
    rows = step.encoder.tokenizer.tokenize(pairs[:3])
    step = Step.run(
        step.encoder, step.encoder.pack("paraphrase", rows, dataset="paraphrase", examples=[0, 1, 2])
    )
    grid = 30 * array(logit_grid(step.encoder, pairs[:3]))
    grid[0, 1] = grid[1, 0] = -np.inf
    assert term(step).item() == pytest.approx(-np.diag(log_softmax(grid, axis=1)).mean(), rel=1e-4)


@pytest.mark.parametrize("model", ["cross", "sbert"])
def test_a_batch_without_positives_is_fine(quick, model):
    term, step = with_pairs(quick, POSITIVES, [0, 0, 0, 1], f"model={model}")
    batch = step.encoder.pack("paraphrase", step.batch.rows[:3], dataset="paraphrase", examples=[0, 1, 2])
    value = term(Step.run(step.encoder, batch))
    value.backward()
    assert value == 0


def test_mnrl_alone_keeps_only_the_positive_pairs(quick):
    _, step = with_pairs(quick, POSITIVES, [0, 1, 0, 1], positives_only=True)
    assert step.batch.targets.tolist() == [1, 1]


def test_a_teacher_labels_in_the_precision_of_the_run(train, monkeypatch):
    teacher, setup, labels = train(), Distill.setup, []

    def recording(term, *arguments):
        datasets = setup(term, *arguments)
        labels.append(term.estimates["similarity"])
        return datasets

    monkeypatch.setattr(Distill, "setup", recording)
    monkeypatch.setattr("sloth.models.devices.has_fast_bf16", lambda device_type: True)
    for precision in ("32-true", "bf16-mixed"):
        keys = f"aux.distill.teacher={teacher}", "aux.distill.mined_pairs=8", f"trainer.precision={precision}"
        train("aux=distill", *keys)
    assert 0 < (labels[0] - labels[1]).abs().max() < 0.05


def test_distillation_from_an_ensemble(quick, train, tiny_roberta):
    teachers = [str(train()), str(train("model=sbert", f"backbone.name={tiny_roberta}"))]
    _, datasets, encoder = assemble(*quick)
    term = Distill(teacher=teachers, temperature=2.0, mined_pairs=30)
    extended = term.setup(encoder, datasets[1:])
    models = [sloth.load(each) for each in teachers]

    step = Step.run(encoder, batch_of(encoder, extended, "paraphrase"))
    teacher = np.mean(
        [model.predict_proba(datasets[1].train.texts[:8], "paraphrase") for model in models], axis=0
    )
    softened, yes = (
        np.sqrt(teacher) / np.sqrt(teacher).sum(axis=1, keepdims=True),
        expit(array(step.outputs) / 2),
    )
    assert term(step).item() == pytest.approx(
        4 * rel_entr(softened, np.hstack([1 - yes, yes])).sum(axis=1).mean(), rel=1e-3
    )

    step = Step.run(encoder, batch_of(encoder, extended, "similarity"))
    teacher = np.mean([model.predict(datasets[2].train.texts[:8], "similarity") for model in models], axis=0)
    assert term(step).item() == pytest.approx(np.mean((array(step.outputs)[:, 0] - teacher) ** 2), rel=1e-4)

    mined, source = extended[-1].train, datasets[2]
    assert len(set(map(row_key, mined.texts))) == 30
    assert not set(map(row_key, mined.texts)) & set(map(row_key, source.train.texts + source.dev.texts))
    assert {text for row in mined.texts for text in row} <= {
        text for row in source.train.texts for text in row
    }
    assert mined.labels == pytest.approx(sloth.load(*teachers).predict(mined.texts, "similarity"))

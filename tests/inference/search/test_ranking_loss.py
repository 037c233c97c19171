import sys
from pathlib import Path

import pytest
import torch
from helpers import run, stock_trainer
from search_data import FAQ
from torch.nn import functional as F
from torch.utils.data import DataLoader

from sloth.errors import SlothError
from sloth.lightning import CrossEncoderModule, SbertModule, build
from sloth.lightning.preparation import prepare_fit
from sloth.losses.ranking import Judgement, Positives

TRIPLETS = [
    {"query": q, "positive": a, "negative": f"Not {w}"} for (q, a), (_, w) in zip(FAQ, FAQ[::-1], strict=True)
]


def prepared(tiny_bert, rows=TRIPLETS, **keys):
    module, data = build(rows, rows, backbone=tiny_bert, batch_size=len(rows), **keys)
    prepare_fit(stock_trainer(), module, data)
    return module, next(iter(data.train_dataloader()))


def gradient(module, batch):
    module.zero_grad()
    module.losses(batch)["total"].backward()
    return torch.cat([each.grad.flatten() for each in module.parameters() if each.grad is not None])


def test_the_siamese_loss_is_cross_entropy_over_all_documents(tiny_bert):
    module, batch = prepared(tiny_bert)
    vectors = F.normalize(module.eval().encoder.pool(batch))
    expected = F.cross_entropy(20 * vectors[0::4] @ vectors[1::2].T, torch.arange(0, 80, 2))
    assert module.losses(batch)["total"].item() == pytest.approx(expected.item(), rel=1e-5)
    assert len(batch.tokens.offsets) - 1 == 3 * len(TRIPLETS)  # a query is read once


def test_a_reranker_compares_a_query_s_own_candidates(tiny_bert):
    rows = [{"query": q, "positive": a, "negatives": [f"{a} {n}" for n in "xyz"]} for q, a in FAQ[:6]]
    module, batch = prepared(tiny_bert, rows, model="cross")
    expected = F.cross_entropy(module.eval()(batch).view(6, 4), torch.zeros(6, dtype=torch.int64))
    assert module.losses(batch)["total"].item() == pytest.approx(expected.item(), rel=1e-5)


def test_no_known_positive_or_copy_is_a_negative():
    known = Positives(
        [
            Judgement("q", "a", True),
            Judgement("q", "b", True),
            Judgement("r", "q", True),
            Judgement("s", "a", True),
        ]
    )
    documents = ["a", "b", "c", "c", "q", "r"]
    found = [
        [d for d, is_in in zip(documents, row, strict=True) if is_in]
        for row in known.negatives(["q", "s"], documents)
    ]
    assert found == [["c"], ["b", "c", "q", "r"]]


@pytest.mark.parametrize("model", ["sbert", "cross"])
def test_queries_with_one_answer_have_nothing_to_lose(tiny_bert, model):
    rows = [
        (query, spell("Ask at the desk."))
        for (query, _), spell in zip(FAQ, [str.upper, str] * 3, strict=False)
    ]
    module, batch = prepared(tiny_bert, rows, model=model)
    assert module.losses(batch)["total"] == 0 and not gradient(module, batch).any()


@pytest.mark.parametrize("model", ["sbert", "cross"])
def test_caching_gives_the_plain_gradients_dropout_included(tiny_bert, model, monkeypatch):
    module, batch = prepared(tiny_bert, model=model, ranking={"chunk_size": 8}, reg="rdrop")
    assert len(batch.chunks) >= 5
    cached = gradient(module, batch)
    monkeypatch.setattr("sloth.models.encoders.checkpoint", lambda function, *inputs, **_: function(*inputs))
    assert torch.equal(cached, gradient(module, batch))
    module.eval()  # with no dropout, the chunks make no difference at all
    torch.testing.assert_close(
        gradient(module, batch), gradient(module, batch._replace(chunks=())), atol=1e-5, rtol=1e-4
    )


def test_caching_holds_only_a_chunk_s_activations(tiny_bert):
    def held(batch):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
            module.losses(batch)
        return sum(sizes)

    module, batch = prepared(tiny_bert, ranking={"chunk_size": 4})
    assert held(batch) < 0.2 * held(batch._replace(chunks=()))


def test_matryoshka_is_the_loss_on_the_first_dimensions(tiny_bert):
    module, batch = prepared(
        tiny_bert, aux="matryoshka", **{"aux.matryoshka.widths": [8], "backbone.dropout": 0}
    )
    vectors = F.normalize(module.encoder.pool(batch)[:, :8])
    expected = F.cross_entropy(20 * vectors[0::4] @ vectors[1::2].T, torch.arange(0, 80, 2))
    assert module.losses(batch)["matryoshka"].item() == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": "cross", "aux": "matryoshka"}, "needs model=sbert"),
        ({"aux": "mnrl"}, "trained by MNRL already"),
        ({"model": "sbert", "head.pair": "concat"}, "by their cosine"),
        ({"backbone.freeze": True}, "nothing to learn"),
        ({"model": "cross", "ranking.query_prompt": "q: "}, "Prompts are for model=sbert"),
    ],
)
def test_what_cannot_rank_is_refused(tiny_bert, keys, message):
    with pytest.raises(SlothError, match=message):
        prepared(tiny_bert, **keys)


@pytest.mark.parametrize("kind", [SbertModule, CrossEncoderModule])
def test_a_user_s_own_loader_trains_and_scores(tiny_bert, kind):
    module = kind({"kind": "ranking"}, backbone=tiny_bert)
    dev = [(query, text, int(text == answer)) for query, answer in FAQ[:3] for _, text in FAQ[:3]]
    trainer = stock_trainer(max_epochs=1)
    trainer.fit(module, *(DataLoader(rows, 8, collate_fn=module.collate) for rows in (FAQ, dev)))
    assert 1 / 3 <= trainer.callback_metrics["dev/task/mrr"] <= 1


@pytest.mark.slow
def test_two_processes_share_their_negatives(tiny_bert, tmp_path):
    script, path = (
        Path(__file__).with_name("ranking_script.py"),
        {"PYTHONPATH": str(Path(__file__).parents[2])},
    )
    for devices in (1, 2):
        run(sys.executable, script, tiny_bert, devices, tmp_path / f"{devices}.pt", env=path)
    (one, one_score), (two, two_score) = (torch.load(tmp_path / f"{devices}.pt") for devices in (1, 2))
    assert len(one) == 3 and one_score == pytest.approx(two_score)
    torch.testing.assert_close(one, two, atol=1e-4, rtol=1e-3)

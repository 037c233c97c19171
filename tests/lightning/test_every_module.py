"""The common checks, on modules that between them have every backbone, model, task, head and loss term."""

import pytest
from common_checks import CHECKS, Case
from families import write_checkpoint, write_sentence_model
from helpers import rows

from sloth.data.datasets.catalog import SAMPLE_DIR
from sloth.files import conf_dir
from sloth.lightning import build

MODULES = {
    "cross": {},
    "sbert": {"model": "sbert"},
    "cross-smart": {"reg": "smart", "aux": "mnrl", "head.pooling": "cls"},
    "sbert-smart": {"model": "sbert", "reg": "smart_paper", "aux": "mnrl", "head": "mlp"},
    "cross-smart-vanilla": {"reg": "smart_vanilla"},
    "cross-distill": {"reg": ["noise", "l2", "rdrop"], "aux": "distill", "pairs.both_orders": True},
    "sbert-distill": {"model": "sbert", "reg": ["l2", "rdrop"], "aux": "distill", "head": "mlp"},
    "cross-three-classes": {"train": "pairs", "reg": "siar", "head.pooling": "pooler"},
    "sbert-three-classes": {"train": "pairs", "model": "sbert", "reg": "bregman", "head.pair": "concat"},
    "ordinal": {"train": "stars", "dataset.kind": "ordinal", "reg": "smart"},
    "several-labels": {"train": "tags", "reg": "smart"},
    "sbert-several-labels": {"train": "tags", "model": "sbert", "reg": "rdrop", "aux": "distill"},
    "prototypes": {"head.prototypes": True, "reg": "smart"},
    "few-labels": {"train": "tags", "few_shot": True},
    "reranker": {"train": "triplets", "model": "cross", "reg": "smart_fast", "ranking.chunk_size": 3},
    "ranker": {"train": "triplets", "reg": ["siar", "noise"], "aux": "matryoshka", "ranking.chunk_size": 3},
    "ranker-distill": {"train": "triplets", "aux": "distill", "ranking.query_prompt": "find: "},
    "cross-mlm": {"objective": "mlm", "reg": "smart"},
    "sbert-mlm": {"objective": "mlm", "model": "sbert", "reg": "noise_l2"},
    "modernbert": {"family": "modernbert", "reg": "smart", "aux": "mnrl", "head.pooling": "cls"},
    "adapter": {"family": "deberta-v2", "model": "sbert", "reg": ["siar", "bregman", "noise", "rdrop"]},
    "adapter-mlm": {"family": "albert", "objective": "mlm", "optim.layer_decay": 0.9},
    "recomputed": {"family": "electra", "reg": "smart", "backbone.activation_checkpointing": True},
    "lora": {"backbone.lora.rank": 4, "reg": "smart", "head.pooling": "cls", "optim.lr": 5e-3},
    "adapter-lora": {"family": "mpnet", "backbone.lora.rank": 4, "reg": ["l2", "rdrop"], "optim.lr": 5e-3},
    "sentence-model": {"family": "sentence", "model": "sbert", "reg": "smart"},
    "top-layer": {"backbone.top_layers": 1, "reg": "smart", "backbone.activation_checkpointing": True},
    "frozen": {"backbone.freeze": True, "optim.lr": 1e-2},
    "own-head": {"head": {"_target_": "own_parts.GatedHead", "hidden": 12}},
}

OWN_ROWS = {
    "pairs": lambda table: [
        (row["text1"], row["text2"], ["low", "mid", "high"][int(float(row["label"]) // 1.7)]) for row in table
    ],
    "stars": lambda table: [(row["text1"], row["text2"], round(float(row["label"]))) for row in table],
    "triplets": lambda table: [
        {"query": row["text1"], "positive": row["text2"], "negative": other["text2"]}
        for row, other in zip(table, table[::-1], strict=True)
    ],
    "tags": lambda table: [
        {"text": row["text1"], "labels": [word for word in ("the", "ing", "is") if word in row["text1"]]}
        for row in table
    ],
}
QUICK = {
    "cross",
    "sbert",
    "cross-smart",
    "sbert-distill",
    "sbert-three-classes",
    "several-labels",
    "ranker",
    "modernbert",
    "adapter-lora",
}
CASES = [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in MODULES]


def keys_of(name, small, train, tmp_path_factory):
    """Return the arguments of `build` for one of `MODULES`, after writing the files that they name."""
    keys = small | MODULES[name]
    if family := keys.pop("family", None):
        place = tmp_path_factory.mktemp("backbone"), keys["backbone"]
        is_whole = family == "sentence"
        keys["backbone"] = (
            write_sentence_model(*place, "mean") if is_whole else write_checkpoint(*place, family)
        )
    if kind := keys.get("train"):  # tasks that the sample lacks
        keys["train"] = keys["dev"] = OWN_ROWS[kind](rows(SAMPLE_DIR / "similarity-dev.csv"))
    if keys.get("aux") == "distill":
        keys["aux.distill.teacher"] = teacher = tmp_path_factory.mktemp("teacher") if kind else train()
        if kind:
            build(keys["train"], keys["dev"], **small, seed=1)[0].save(teacher)
    return keys


@pytest.fixture(scope="module", params=CASES)
def case(request, small, train, tmp_path_factory):
    return Case(keys_of(request.param, small, train, tmp_path_factory), tmp_path_factory.mktemp("case"))


@pytest.mark.parametrize("check", CHECKS)
def test_a_module_passes(case, check):
    CHECKS[check](case)


@pytest.mark.parametrize("group", ["model", "reg", "aux", "head"])
def test_no_preset_is_left_out(group):
    used = {"none", "cross", "linear"}
    for chosen in (keys.get(group, []) for keys in MODULES.values()):
        used |= {chosen} if isinstance(chosen, str) else set(chosen)
    assert {file.stem for file in conf_dir().glob(f"{group}/*.yaml")} <= used

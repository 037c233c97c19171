"""The common checks, on modules that between them have every model, kind of task, head and loss term."""

import pytest
from common_checks import CHECKS, Case
from helpers import rows

from sloth.data.catalog import SAMPLE_DIR
from sloth.files import conf_dir

MODULES = {
    "cross": {},
    "sbert": {"model": "sbert"},
    "cross-smart": {"reg": "smart", "aux": "mnrl", "head.pooling": "cls"},
    "sbert-smart": {"model": "sbert", "reg": "smart_paper", "aux": "mnrl", "head": "mlp"},
    "cross-distill": {"reg": ["noise", "l2", "rdrop"], "aux": "distill", "pairs.both_orders": True},
    "sbert-distill": {"model": "sbert", "reg": ["l2", "rdrop"], "aux": "distill", "head": "mlp"},
    "cross-three-classes": {"train": "pairs", "reg": "siar", "head.pooling": "pooler"},
    "sbert-three-classes": {"train": "pairs", "model": "sbert", "reg": "bregman", "head.pair": "concat"},
    "cross-mlm": {"objective": "mlm", "reg": "smart"},
    "sbert-mlm": {"objective": "mlm", "model": "sbert", "reg": "noise_l2"},
    "frozen": {"backbone.freeze": True, "optim.lr": 1e-2},
    "own-head": {"head": {"_target_": "own_parts.GatedHead", "hidden": 12}},
}


@pytest.fixture(scope="module", params=MODULES)
def case(request, small, train, tmp_path_factory):
    keys = small | MODULES[request.param]
    if keys.get("aux") == "distill":
        keys["aux.distill.teacher"] = train()
    if "train" in keys:  # pairs with three classes: the one kind of task that the sample lacks
        keys["train"] = keys["dev"] = [
            (row["text1"], row["text2"], ["low", "mid", "high"][int(float(row["label"]) // 1.7)])
            for row in rows(SAMPLE_DIR / "similarity-dev.csv")
        ]
    return Case(keys, tmp_path_factory.mktemp("case"))


@pytest.mark.parametrize("check", CHECKS)
def test_a_module_passes(case, check):
    CHECKS[check](case)


@pytest.mark.parametrize("group", ["model", "reg", "aux", "head"])
def test_no_preset_is_left_out(group):
    used = {"none", "cross", "linear"}
    for chosen in (keys.get(group, []) for keys in MODULES.values()):
        used |= {chosen} if isinstance(chosen, str) else set(chosen)
    assert {file.stem for file in conf_dir().glob(f"{group}/*.yaml")} <= used

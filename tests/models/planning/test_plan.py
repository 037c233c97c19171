"""The automatic choices."""

import copy

import pytest

from sloth.config.composing import compose_settings
from sloth.config.keys import flatten
from sloth.config.legacy.plans import LINKED_ROWS
from sloth.data.datasets.from_settings import read_datasets
from sloth.models.planning.plan import plan
from sloth.models.planning.start import Start
from sloth.models.store.pretrained import starting_spec

ROWS = [(f"row {row}", f"intent {row % 4}") for row in range(200)]


@pytest.fixture
def inputs(tiny_bert):
    def read(*keys):
        settings = compose_settings(["dataset=file", f"backbone.name={tiny_bert}", *keys])
        return (
            settings,
            read_datasets(settings.dataset, {"train": ROWS}, True),
            Start(starting_spec(settings.backbone.name, settings.init_from)),
        )

    return read


@pytest.mark.parametrize("keys", ["", "few_shot=true", "backbone.freeze=true", "backbone.lora.rank=2"])
def test_planning_changes_no_argument_and_explains_each_key_that_it_fills(inputs, keys):
    given = inputs(*keys.split())
    before, made = copy.deepcopy(given), plan(*given)
    assert given == before and plan(*given) == made
    asked, planned = flatten(given[0].as_dict()), flatten(made.settings.as_dict())
    filled = {key for key in asked if asked[key] is None and planned.get(key) is not None}
    assert {"optim.lr", "head.pooling"} <= filled <= {each.key for each in made.choices if each.reason}


def test_the_users_keys_are_not_chosen(inputs):
    made = plan(*inputs("optim.lr=1e-5", "trainer.max_steps=7", "head.pooling=cls", "metric=f1"))
    assert [each.key for each in made.choices] == ["dev set", "optim.head_lr"]
    assert (made.settings.optim.head_lr, made.settings.trainer.max_epochs) == (1e-4, None)


def test_a_run_of_an_earlier_release_keeps_its_choices(inputs, capsys):
    given = inputs("backbone.freeze=true")
    earlier = plan(*given).settings.as_dict()
    earlier["optim"] |= {"lr": 1e-3, "head_lr": 1e-3}
    earlier["trainer"] |= {"max_epochs": 4, "check_val_every_n_epoch": 1}
    assert plan(*given, earlier=earlier).settings.as_dict() == earlier
    assert "Keeping trainer.max_epochs=4, which this run began with. For 200," in capsys.readouterr().err


@pytest.mark.parametrize(
    ("backbone", "keys", "plan_version", "prompts"),
    [
        ("intfloat/e5-small-v2", [], None, ("query: ", "passage: ")),
        ("intfloat/e5-small-v2", ["ranking.query_prompt=''", "ranking.document_prompt=''"], None, ("", "")),
        ("intfloat/e5-small-v2", ["model=cross"], None, (None, None)),
        ("intfloat/e5-small-v2", [], LINKED_ROWS, (None, None)),
        ("intfloat/multilingual-e5-large-instruct", [], None, (None, None)),
    ],
)
def test_a_new_search_model_gets_the_prefixes_of_e5(tiny_bert, backbone, keys, plan_version, prompts):
    settings = compose_settings(["dataset=file", "dataset.kind=ranking", *keys])
    pairs = [{"question": f"question {row}", "answer": f"answer {row}"} for row in range(40)]
    datasets = read_datasets(settings.dataset, {"train": pairs}, True)
    start = Start(starting_spec(str(tiny_bert), None).replace(backbone=backbone))
    earlier = plan_version and {"provenance": {"plan": plan_version}}
    ranking = plan(settings, datasets, start, earlier=earlier).settings.ranking
    assert (ranking.query_prompt, ranking.document_prompt) == prompts

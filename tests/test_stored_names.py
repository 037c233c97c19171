"""The names that users' files and programs depend on. Changing one takes a migration, not an edit here."""

import json
from pkgutil import resolve_name

import pytest
from helpers import best_weights, checkpoint

# Configs and checkpoints name loss terms by their paths, and users' programs import the rest.
IMPORT_PATHS = [
    "sloth.train",
    "sloth.lightning.build",
    "sloth.lightning.CrossEncoderModule",
    "sloth.lightning.SbertModule",
    "sloth.lightning.SlothDataModule",
    "sloth.losses.adversarial.Adversarial",
    "sloth.losses.bregman.Bregman",
    "sloth.losses.distill.Distill",
    "sloth.losses.l2.L2",
    "sloth.losses.matryoshka.Matryoshka",
    "sloth.losses.mnrl.MultipleNegativesRanking",
    "sloth.losses.noise.Noise",
    "sloth.losses.rdrop.RDrop",
    "sloth.metrics.WithinTolerance",
    "sloth.sklearn.SlothClassifier",
    "sloth.sklearn.SlothEmbedder",
    "sloth.sklearn.SlothRegressor",
    "sloth.sweep.OpenLedger",
]
LAYER_PARTS = ["qkv", "attention_out", "attention_norm", "up", "down", "norm"]
WEIGHT_NAMES = {
    *(f"backbone.embeddings.{table}.weight" for table in ["words", "positions", "segments"]),
    *(
        f"{part}.{kind}"
        for kind in ["weight", "bias"]
        for part in [
            "backbone.embeddings.norm",
            "backbone.pooler",
            *(f"backbone.layers.{layer}.{name}" for layer in range(2) for name in LAYER_PARTS),
            *(f"heads.{task}.output" for task in ["sentiment", "paraphrase", "similarity"]),
        ]
    ),
}
# Each level of model.json, by the keys that lead to it. A release may add fields.
MODEL_FIELDS = {
    (): "format model backbone architecture head tasks max_length both_orders long_texts calibration blends "
    "lexicon word_counts pipeline pooling head_code",
    ("head",): "layers width dropout layernorm pooling pair prototypes",
    ("tasks", 0): "name kind text_columns label_column classes low high symmetric activation metric "
    "text_fields table_fields",
    ("calibration", "sentiment"): "temperature threshold familiarity bm25_weight fitted_on",
    ("word_counts", "sentiment"): "rows counts",
}


@pytest.fixture(scope="module")
def run(train):
    return train("model=cross", "reg=smart", "optim.halve_after=1", "optim.stop_after=2")


@pytest.mark.parametrize("path", IMPORT_PATHS)
def test_a_public_import_path_resolves(path):
    assert resolve_name(path)


def test_saved_weights_keep_their_names(run):
    assert set(best_weights(run)) == WEIGHT_NAMES


def test_a_checkpoints_weights_keep_their_names(run):
    names = set(checkpoint(run)["state_dict"])
    assert {f"encoder.{name}" for name in WEIGHT_NAMES} <= names
    assert {f"terms.bregman.teacher.{name}" for name in WEIGHT_NAMES} <= names


def test_callbacks_keep_their_state_under_the_same_keys(run):
    states = checkpoint(run)["callbacks"]
    assert {"rows"} <= states["History"].keys()
    assert {"step", "scores", "untouched"} <= states["BestModel"].keys()
    assert {"wait_count", "best_score"} <= states["Plateau{'monitor': 'dev/overall', 'mode': 'max'}"].keys()


def test_a_checkpoint_keeps_its_own_entries(run):
    stored = checkpoint(run)
    assert {"format", "run", "calibration", "trained_on", "meter"} <= stored.keys()
    assert {"step", "is_done", "tracking_id"} <= stored["run"].keys()
    assert "blueprint" in stored["hyper_parameters"]


@pytest.mark.parametrize("keys", MODEL_FIELDS, ids=str)
def test_model_json_keeps_its_field_names(run, keys):
    section = json.loads((run / "model" / "model.json").read_text())
    for key in keys:
        section = section[key]
    assert set(MODEL_FIELDS[keys].split()) <= section.keys()

"""Reading a pre-trained checkpoint's JSON files into a `PretrainedSpec`. It needs no torch."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from sloth.models.backbones.architecture import read_architecture, read_json
from sloth.models.spec import ModelSpec
from sloth.models.store.checkpoint_files import ADD_ONS
from sloth.models.store.from_sentence_transformers import (
    MODEL_KEYS,
    TRANSFORMER_KEYS,
    class_name,
    module_kind,
    read_modules,
    read_prompts,
    unsupported_settings,
)
from sloth.models.store.from_transformers import read_head
from sloth.models.store.hub import locate, without_static
from sloth.models.store.pretrained_spec import PAIR_COLUMNS, SIMILARITY_TASK, TEXT_COLUMNS, PretrainedSpec
from sloth.models.store.spec import find_model, read_spec
from sloth.models.store.unfinished import check_is_whole
from sloth.runtime.decoding import TOP_SCORE
from sloth.runtime.task_spec import TaskSpec

# A classifier with such a label probably reads pairs.
PAIR_LABEL = re.compile("entail|contradict|duplicate|equivalent|paraphrase", re.IGNORECASE)


def starting_spec(backbone: str, init_from: str | None) -> ModelSpec:
    """Describe the model that a run starts from.

    Args:
        backbone: A checkpoint's folder, or a hub id, which is downloaded.
        init_from: A run or model folder, which takes the backbone's place.

    Raises:
        SlothError: If it cannot be found or read, or is a run that has yet to blend its encoder.
    """
    if not init_from:
        return read_pretrained(locate(backbone), backbone)
    folder = find_model(init_from)
    spec = read_spec(folder)
    check_is_whole(folder, spec)
    return spec


def read_any_spec(folder: Path) -> ModelSpec:
    """Describe the model in a folder, whether sloth saved it or it is another library's checkpoint."""
    if (folder / "model.json").is_file():
        return read_spec(folder)
    return read_pretrained(folder)


def read_pretrained(folder: Path, name: str | None = None) -> PretrainedSpec:
    """Describe a Transformers or sentence-transformers checkpoint, without loading its weights.

    Args:
        folder: The checkpoint's folder.
        name: Its name as a backbone. The default is the folder's path. With the prefix `static:`, the result
            describes the static table that is distilled from it.

    Returns:
        The description. Its `unsupported` lists the parts that sloth cannot run.

    Raises:
        SlothError: If a file is damaged, or the architecture is not supported.
    """
    config = read_json(folder / "config.json")
    modules = read_json(folder / "modules.json", absent=[])
    model_options = {}
    if modules:
        model_options = read_json(folder / "config_sentence_transformers.json", absent={})
    encoder_options = read_json(folder / "sentence_bert_config.json", absent={})
    tokenizer_options = read_json(folder / "tokenizer_config.json", absent={})

    spec = PretrainedSpec.of_encoder(folder, name or str(folder), read_architecture(folder))
    if len(modules) > 1:
        read_modules(spec, modules, model_options)
    else:
        read_head(spec, config)
    if modules:
        _check_encoder_module(spec, modules[0])

    for add_on, files in ADD_ONS.items():
        if any((folder / file).is_file() for file in files):
            spec.unsupported_options.append(add_on)
    spec.unsupported_options += unsupported_settings(model_options, MODEL_KEYS)
    spec.unsupported_options += unsupported_settings(encoder_options, TRANSFORMER_KEYS)
    if _truncates_on_the_left(folder, tokenizer_options):
        spec.unsupported_options.append("its cutting of a long text's start")

    # Normalized vectors rank alike under every measure, so they keep the default, the cosine.
    if not (spec.pipeline and spec.pipeline.normalize):
        similarity = model_options.get("similarity_fn_name") or "cosine"
        spec.similarity = similarity.replace("dot_product", "dot")

    if spec.trained_as == "cross":
        spec.tasks = _tasks_of_classifier(spec, config, model_options)
    else:
        spec.tasks = [SIMILARITY_TASK]

    if spec.pipeline:
        read_prompts(spec, model_options)
        length_limit = encoder_options.get("max_seq_length") or tokenizer_options.get("model_max_length")
        if length_limit:
            spec.max_length = int(min(length_limit, spec.max_length))
        spec.lowercase = bool(encoder_options.get("do_lower_case"))

    if name and name != without_static(name):
        return spec.as_static_table(name)
    return spec


def _check_encoder_module(spec: PretrainedSpec, module: dict[str, Any]) -> None:
    """Mark a sentence-transformers model's first module as unsupported, unless it is the usual encoder.

    That is a Transformer in the checkpoint's top folder.
    """
    path = module.get("path")
    if module_kind(module) != "transformer" or path:
        spec.unsupported_layers.append(f"the module {path or module['type']}")


def _tasks_of_classifier(
    spec: PretrainedSpec, config: dict[str, Any], options: dict[str, Any]
) -> list[TaskSpec]:
    """Make two tasks for a pre-trained classifier, for single texts and for pairs, the likelier first.

    Its config does not say which of the two it reads.
    """
    labels = tuple(spec.labels)
    if len(labels) == 1:
        activation = _read_activation(spec, config, options)
        high = 1.0 if activation == "sigmoid" else TOP_SCORE
        text_task = TaskSpec("text", "regression", TEXT_COLUMNS, "label", high=high, activation=activation)
    elif len(labels) == 2:
        text_task = TaskSpec("text", "binary", TEXT_COLUMNS, "label", labels)
    else:
        text_task = TaskSpec("text", "multiclass", TEXT_COLUMNS, "label", labels)
    pair_task = replace(text_task, name="pair", text_columns=PAIR_COLUMNS)

    if len(labels) == 1 or PAIR_LABEL.search(" ".join(labels)):
        return [pair_task, text_task]
    return [text_task, pair_task]


def _read_activation(
    spec: PretrainedSpec, config: dict[str, Any], options: dict[str, Any]
) -> Literal["identity", "sigmoid"]:
    """Find the function that a checkpoint applies to its one score, and set `spec.is_regression`."""
    # Three generations of sentence-transformers keep it in three places.
    named = (
        options.get("activation_fn")
        or config.get("sentence_transformers", {}).get("activation_fn")
        or config.get("sbert_ce_default_activation_function")
    )
    spec.is_regression = config.get("problem_type") == "regression" and not named
    if spec.is_regression:
        return "identity"
    # The default of a CrossEncoder, and of Transformers' pipeline, is the sigmoid.
    if not named or class_name(named) == "sigmoid":
        return "sigmoid"
    if class_name(named) != "identity":
        spec.unsupported_layers.append(f"the activation {named}")
    return "identity"


def _truncates_on_the_left(folder: Path, tokenizer_options: dict[str, Any]) -> bool:
    if "truncation_side" in tokenizer_options:
        return tokenizer_options["truncation_side"] == "left"
    if not (folder / "tokenizer.json").is_file():
        return False
    with (folder / "tokenizer.json").open("rb") as file:
        start = file.read(1000)  # the setting comes before megabytes of vocabulary
    return bool(re.search(rb'"truncation":\s*\{[^}]*"Left"', start))

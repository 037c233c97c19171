"""From a checkpoint's JSON files to its `ModelSpec`. Needs no torch."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from sloth.models.backbones.architecture import read_architecture, read_json
from sloth.models.spec import ModelSpec
from sloth.models.store import from_sentence_transformers as sentence
from sloth.models.store.from_transformers import read_head
from sloth.models.store.hub import ADD_ONS, locate, without_static
from sloth.models.store.spec import PAIR, SIMILARITY, TEXT, PretrainedSpec, find_model, read_spec
from sloth.models.store.unfinished import check_is_whole
from sloth.runtime.decoding import TOP_SCORE
from sloth.runtime.task_spec import TaskSpec

ABOUT_PAIRS = re.compile("entail|contradict|duplicate|equivalent|paraphrase", re.IGNORECASE)


def starting_spec(backbone: str, init_from: str | None) -> ModelSpec:
    """Describe what a fit starts from.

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
    return read_spec(folder) if (folder / "model.json").is_file() else read_pretrained(folder)


def read_pretrained(folder: Path, name: str | None = None) -> PretrainedSpec:
    config, modules = read_json(folder / "config.json"), read_json(folder / "modules.json", absent=[])
    options = read_json(folder / "config_sentence_transformers.json", absent={}) if modules else {}
    reading = read_json(folder / "sentence_bert_config.json", absent={})
    cutting = read_json(folder / "tokenizer_config.json", absent={})

    spec = PretrainedSpec.of_encoder(folder, name or str(folder), read_architecture(folder))
    if len(modules) > 1:
        sentence.read_modules(spec, modules, options)
    else:
        read_head(spec, config)
    if modules and (sentence.kind_of(modules[0]) != "transformer" or modules[0].get("path")):
        spec.lost.append(f"the module {modules[0].get('path') or modules[0]['type']}")
    spec.set_aside = [
        *(part for part, files in ADD_ONS.items() if any((folder / file).is_file() for file in files)),
        *sentence.unknown(options, sentence.MODEL_KEYS),
        *sentence.unknown(reading, sentence.TRANSFORMER_KEYS),
        *["its cutting of a long text's start"] * _cuts_the_start(folder, cutting),
    ]
    # Between vectors of length 1, every measure gives the cosine's order.
    if not (spec.pipeline and spec.pipeline.normalize):
        spec.similarity = (options.get("similarity_fn_name") or "cosine").replace("dot_product", "dot")
    spec.tasks = _classifiers_tasks(spec, config, options) if spec.trained_as == "cross" else [SIMILARITY]
    if spec.pipeline:
        sentence.read_prompts(spec, options)
        stated = reading.get("max_seq_length") or cutting.get("model_max_length")
        spec.max_length = int(min(stated or spec.max_length, spec.max_length))
        spec.lowercase = bool(reading.get("do_lower_case"))
    return spec.as_table(name) if name and name != without_static(name) else spec


def _classifiers_tasks(
    spec: PretrainedSpec, config: dict[str, Any], options: dict[str, Any]
) -> list[TaskSpec]:
    """A classifier does not say whether it reads pairs, so it gets a task for each. The likelier is first."""
    labels = tuple(spec.labels)
    if len(labels) == 1:
        activation = _read_activation(spec, config, options)
        high = 1.0 if activation == "sigmoid" else TOP_SCORE
        single = TaskSpec("text", "regression", TEXT, "label", high=high, activation=activation)
    else:
        single = TaskSpec("text", "binary" if len(labels) == 2 else "multiclass", TEXT, "label", labels)
    both = [single, replace(single, name="pair", text_columns=PAIR)]
    return both[::-1] if len(labels) == 1 or ABOUT_PAIRS.search(" ".join(labels)) else both


def _read_activation(
    spec: PretrainedSpec, config: dict[str, Any], options: dict[str, Any]
) -> Literal["identity", "sigmoid"]:
    """Unless it is told otherwise, a CrossEncoder squashes its score, and so does Transformers' pipeline."""
    theirs = config.get("sentence_transformers", {}).get("activation_fn")
    named = options.get("activation_fn") or theirs or config.get("sbert_ce_default_activation_function")
    spec.is_regression = config.get("problem_type") == "regression" and not named
    activation = sentence.class_name(named or ("identity" if spec.is_regression else "sigmoid"))
    if activation not in ("identity", "sigmoid"):
        spec.lost.append(f"the activation {named}")
    return "sigmoid" if activation == "sigmoid" else "identity"


def _cuts_the_start(folder: Path, options: dict[str, Any]) -> bool:
    if "truncation_side" in options or not (folder / "tokenizer.json").is_file():
        return options.get("truncation_side") == "left"
    with (folder / "tokenizer.json").open("rb") as file:  # it comes first, before megabytes of vocabulary
        return bool(re.search(rb'"truncation":\s*\{[^}]*"Left"', file.read(1000)))

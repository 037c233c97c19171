"""The Transformers format: a sequence classifier if that can hold the head, and otherwise the backbone."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from transformers import (
    CONFIG_MAPPING,
    MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING,
    MODEL_MAPPING,
    PreTrainedTokenizerFast,
)

from sloth.files import write_json
from sloth.inference.export.heads import problem_type
from sloth.inference.export.original import Original, Written
from sloth.inference.export.recipes import backbone_vectors, sequence_classifier
from sloth.models.backbones.architecture import read_json
from sloth.models.backbones.weights import Weights
from sloth.models.heads import PrototypeHead
from sloth.models.store.from_transformers import CLASSIFIERS
from sloth.runtime.rows import Texts

SPECIAL_TOKENS = {
    "cls_token": ("[CLS]", "<s>"),
    "sep_token": ("[SEP]", "</s>"),
    "unk_token": ("[UNK]", "<unk>"),
    "mask_token": ("[MASK]", "<mask>"),
}
REQUIRES = "torch transformers"
SIGMOID = "torch.nn.modules.activation.Sigmoid"


def write(source: Original, folder: Path) -> Written:
    """Write a model for `AutoModelForSequenceClassification`, or else its backbone for `AutoModel`.

    Args:
        source: The model.
        folder: An empty folder.

    Returns:
        What the folder holds.
    """
    obstacle = _classifier_obstacle(source)
    if obstacle is None:
        _write_classifier(source, folder)
        holds = (
            "The backbone and head, for `AutoModelForSequenceClassification` and `AutoTokenizer`. "
            "The calibration or the scale is folded into its last layer."
        )
        return Written(sequence_classifier, REQUIRES, holds)

    write_backbone(source, folder)
    pooling = source.head.pooling
    hint = "use `--format onnx`, which holds any head"
    if _pooler_name(source):
        hint += ", or train with `model=cross head=linear head.pooling=pooler`"
    elif pooling == "pooler":
        pooling = "cls"
    return Written(
        backbone_vectors,
        REQUIRES,
        holds="The fine-tuned backbone and its tokenizer, for `AutoModel` and `AutoTokenizer`.",
        lacks=(
            f"The head is not in this export: `AutoModelForSequenceClassification` {obstacle}. "
            f"For predictions, {hint}."
        ),
        about={"pooling": pooling},
        vectors=partial(_backbone_vectors, source, pooling),
    )


def write_backbone(source: Original, folder: Path) -> None:
    """Write a model's backbone and tokenizer into a folder, for `AutoModel` and `AutoTokenizer`."""
    weights = source.encoder.backbone.export()
    pooler_name = _pooler_name(source)
    if pooler_name:
        weights |= source.encoder.backbone.pooler.state_dict(prefix=f"{pooler_name}.")
    _write_checkpoint(source, folder, MODEL_MAPPING, weights)


def use_generic_tokenizer_class(folder: Path) -> None:
    """Name a tokenizer class that Transformers 4 has too, in place of the one that version 5 writes."""
    file = folder / "tokenizer_config.json"
    write_json(file, read_json(file) | {"tokenizer_class": "PreTrainedTokenizerFast"})


def _pooler_name(source: Original) -> str | None:
    """Return the name of BERT's pooler in the family's `AutoModel`, or None if that has no pooler."""
    family = source.architecture.model_type
    classifier = CLASSIFIERS.get(family)
    if classifier is None or not classifier.pooler:
        return None
    if family == "albert":
        return "pooler"
    return "pooler.dense"


@torch.no_grad()
def _backbone_vectors(source: Original, pooling: str, rows: Sequence[Texts]) -> np.ndarray:
    """Compute the pooled vectors before the neck and the head, which `AutoModel` does not have."""
    encoder = source.encoder
    batches = (encoder.pack(source.spec.name, [row]) for row in encoder.tokenizer.tokenize(rows))
    vectors = torch.cat([encoder.run_backbone(batch) for batch in batches])
    if pooling == "pooler":
        vectors = encoder.backbone.pooler(vectors).tanh()
    return vectors.numpy()


def _classifier_obstacle(source: Original) -> str | None:
    """Say why the family's sequence classifier cannot hold the head, or return None if it can."""
    encoder = source.encoder
    pooling = source.head.pooling
    family = source.architecture.model_type
    classifier = CLASSIFIERS.get(family)
    neck = []
    if encoder.pipeline:
        neck = [layer.kind for layer in encoder.pipeline.neck]

    if source.layout.is_siamese:
        return "reads a pair as one sequence, and a siamese model reads each text alone"
    if problem_type(source.task) is None:
        return f"has no head for a task of the kind {source.spec.kind}"
    if isinstance(source.head, PrototypeHead):
        return "ends in a linear layer, and this head takes cosines"
    if classifier is None or neck != [layer.kind for layer in classifier.neck] or encoder.tokenizer.prompt:
        return f"has other layers for a {family} model than this head has"
    if classifier.pooler and pooling != "pooler":
        return f"reads the first token through BERT's pooler, and this head has {pooling} pooling"
    if not classifier.pooler and pooling != source.architecture.get("classifier_pooling", "cls"):
        return f"has no {pooling} pooling"
    if encoder.head_settings.own_class:
        return "has one linear layer after the pooler, and this head is a class of your own"
    if encoder.head_settings.layers:
        return "has one linear layer after the pooler, and this head has hidden layers too"
    return None


def _write_classifier(source: Original, folder: Path) -> None:
    spec = source.spec
    labels = [str(label) for label in spec.classes or [spec.label_column or "relevance"]]
    config: dict[str, Any] = {
        "id2label": dict(enumerate(labels)),
        "label2id": {label: index for index, label in enumerate(labels)},
        "problem_type": problem_type(source.task),
    }
    if spec.activation == "sigmoid":
        config["sentence_transformers"] = {"activation_fn": SIGMOID}
    weights = _classifier_weights(source)
    _write_checkpoint(source, folder, MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING, weights, **config)


def _classifier_weights(source: Original) -> Weights:
    """Collect the model's weights under the names that the family's sequence classifier gives them."""
    encoder = source.encoder
    family = source.architecture.model_type
    classifier = CLASSIFIERS[family]
    base_model_class: Any = MODEL_MAPPING[CONFIG_MAPPING[family]]
    prefix = base_model_class.base_model_prefix

    weights = {f"{prefix}.{name}": tensor for name, tensor in encoder.backbone.export().items()}
    if classifier.pooler:
        pooler_name = classifier.pooler
        if pooler_name == _pooler_name(source):  # BERT's is in the base model, and RoBERTa's in the head
            pooler_name = f"{prefix}.{pooler_name}"
        weights |= encoder.backbone.pooler.state_dict(prefix=f"{pooler_name}.")
    for layer, module in zip(classifier.neck, encoder.neck, strict=True):
        weights |= module.state_dict(prefix=f"{layer.name}.")
    weight, bias = source.output_layer()
    return weights | {f"{classifier.output}.weight": weight, f"{classifier.output}.bias": bias}


def _write_checkpoint(source: Original, folder: Path, classes: Any, weights: Weights, **config: Any) -> None:
    """Write the config, the weights and the tokenizer. `classes` maps a config's class to the model's."""
    architecture = source.architecture
    config["architectures"] = [classes[CONFIG_MAPPING[architecture.model_type]].__name__]
    # The keys stay as they came, since Transformers 5 would rewrite some in a way that version 4 misreads.
    write_json(folder / "config.json", architecture.model_dump(exclude_none=True) | config)
    (folder / "model.safetensors").write_bytes(safetensors.torch.save(weights, {"format": "pt"}))
    _write_tokenizer(source, folder)


def _write_tokenizer(source: Original, folder: Path) -> None:
    tokenizer = source.padding_tokenizer()
    added_tokens = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    special_tokens = {
        role: token for role, tokens in SPECIAL_TOKENS.items() for token in tokens if token in added_tokens
    }
    input_names = ["input_ids", "attention_mask"]
    if source.architecture.has_segments:
        input_names.insert(1, "token_type_ids")
    # The generic class takes tokenizer.json as it is, where BertTokenizer would rebuild it from defaults.
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        model_max_length=source.model.tokenizer.max_length,
        model_input_names=input_names,
        **special_tokens,
    ).save_pretrained(folder)
    use_generic_tokenizer_class(folder)

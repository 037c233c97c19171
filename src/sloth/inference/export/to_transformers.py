"""A folder for transformers: a sequence classifier where the head is theirs, and else the backbone."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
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
    if obstacle := _obstacle(source):
        write_backbone(source, folder)
        pooling, advice = source.head.pooling, ", or train with `model=cross head=linear head.pooling=pooler`"
        if not _pooler_name(source):
            pooling, advice = pooling.replace("pooler", "cls"), ""
        return Written(
            backbone_vectors,
            REQUIRES,
            holds="The fine-tuned backbone and its tokenizer, for `AutoModel` and `AutoTokenizer`.",
            lacks=(
                f"The head is not in this export: `AutoModelForSequenceClassification` {obstacle}. "
                f"For predictions, use `--format onnx`, which holds any head{advice}."
            ),
            about={"pooling": pooling},
            vectors=partial(_pooled, source, pooling),
        )
    _write_classifier(source, folder)
    return Written(
        sequence_classifier,
        REQUIRES,
        holds=(
            "The backbone and head, for `AutoModelForSequenceClassification` and `AutoTokenizer`. "
            "The calibration or the scale is folded into its last layer."
        ),
    )


def write_backbone(source: Original, folder: Path) -> None:
    weights = source.encoder.backbone.export()
    if name := _pooler_name(source):
        weights |= source.encoder.backbone.pooler.state_dict(prefix=f"{name}.")
    _write_checkpoint(source, folder, MODEL_MAPPING, weights)


def _pooler_name(source: Original) -> str | None:
    """Where `AutoModel` has BERT's pooler, if it has one."""
    classifier = CLASSIFIERS.get(family := source.architecture.model_type)
    return ("pooler" if family == "albert" else "pooler.dense") if classifier and classifier.pooler else None


@torch.no_grad()
def _pooled(source: Original, pooling: str, rows: Sequence[Texts]) -> Tensor:
    """The vectors before any layers that `AutoModel` has no place for."""
    encoder = source.encoder
    batches = (encoder.pack(source.spec.name, [row]) for row in encoder.tokenizer.tokenize(rows))
    vectors = torch.cat([encoder.run_backbone(batch) for batch in batches])
    return encoder.backbone.pooler(vectors).tanh() if pooling == "pooler" else vectors


def _obstacle(source: Original) -> str | None:
    """Each family's classifier has fixed layers, on one sequence."""
    encoder, pooling, family = source.encoder, source.head.pooling, source.architecture.model_type
    classifier = CLASSIFIERS.get(family)
    neck = [layer.kind for layer in encoder.pipeline.neck] if encoder.pipeline else []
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
    encoder, family = source.encoder, source.architecture.model_type
    theirs: Any = MODEL_MAPPING[CONFIG_MAPPING[family]]
    classifier, prefix = CLASSIFIERS[family], theirs.base_model_prefix
    weights = {f"{prefix}.{name}": tensor for name, tensor in encoder.backbone.export().items()}
    if name := classifier.pooler:  # BERT's belongs to the encoder, and RoBERTa's to the classifier
        name = f"{prefix}.{name}" if name == _pooler_name(source) else name
        weights |= encoder.backbone.pooler.state_dict(prefix=f"{name}.")
    for layer, module in zip(classifier.neck, encoder.neck, strict=True):
        weights |= module.state_dict(prefix=f"{layer.name}.")
    weights[f"{classifier.output}.weight"], weights[f"{classifier.output}.bias"] = source.output_layer()
    labels = [str(label) for label in source.spec.classes or [source.spec.label_column or "relevance"]]
    squashing = (
        {"sentence_transformers": {"activation_fn": SIGMOID}} if source.spec.activation == "sigmoid" else {}
    )
    _write_checkpoint(
        source,
        folder,
        MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING,
        weights,
        id2label=dict(enumerate(labels)),
        label2id={label: place for place, label in enumerate(labels)},
        problem_type=problem_type(source.task),
        **squashing,
    )


def _write_checkpoint(source: Original, folder: Path, classes: Any, weights: Weights, **config: Any) -> None:
    architecture = source.architecture
    config["architectures"] = [classes[CONFIG_MAPPING[architecture.model_type]].__name__]
    # The keys as they came, since Transformers 5 would rewrite some in a way that Transformers 4 misreads.
    write_json(folder / "config.json", architecture.model_dump(exclude_none=True) | config)
    (folder / "model.safetensors").write_bytes(safetensors.torch.save(weights, {"format": "pt"}))

    # The generic class takes tokenizer.json as it is, where BertTokenizer would rebuild it from defaults.
    tokenizer = source.padding_tokenizer()
    special = {
        role: token
        for role, tokens in SPECIAL_TOKENS.items()
        for token in tokens
        if token in (added.content for added in tokenizer.get_added_tokens_decoder().values())
    }
    segments = ["token_type_ids"] if architecture.has_segments else []
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        model_max_length=source.encoder.tokenizer.max_length,
        model_input_names=["input_ids", *segments, "attention_mask"],
        **special,
    ).save_pretrained(folder)
    options = folder / "tokenizer_config.json"  # Transformers 5 writes a class that Transformers 4 lacks
    write_json(options, read_json(options) | {"tokenizer_class": "PreTrainedTokenizerFast"})

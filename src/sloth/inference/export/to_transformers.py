"""A folder for transformers: a sequence classifier where the head is theirs, and else the backbone."""

from pathlib import Path
from typing import Any

import safetensors.torch
from transformers import AutoConfig, PreTrainedTokenizerFast

from sloth.inference.export.padded import padding_tokenizer
from sloth.inference.export.plan import Source, Written
from sloth.inference.export.recipes import backbone_vectors, sequence_classifier
from sloth.nn.weights import Weights, export_backbone

CLASS_PREFIXES = {"bert": "Bert", "roberta": "Roberta", "xlm-roberta": "XLMRoberta"}
SPECIAL_TOKENS = {
    "cls_token": ("[CLS]", "<s>"),
    "sep_token": ("[SEP]", "</s>"),
    "unk_token": ("[UNK]", "<unk>"),
    "mask_token": ("[MASK]", "<mask>"),
}
REQUIRES = "torch transformers"


def write(source: Source, folder: Path) -> Written:
    if obstacle := _obstacle(source):
        write_backbone(source, folder)
        return Written(
            backbone_vectors,
            REQUIRES,
            holds="The fine-tuned backbone and its tokenizer, for `AutoModel` and `AutoTokenizer`.",
            lacks=(
                f"The head is not in this export: `AutoModelForSequenceClassification` {obstacle}. "
                "For predictions, use `--format onnx`, which holds any head, or train with "
                "`model=cross head=linear head.pooling=pooler`."
            ),
        )
    _write_classifier(source, folder)
    return Written(
        sequence_classifier,
        REQUIRES,
        holds=(
            "The whole model, for `AutoModelForSequenceClassification` and `AutoTokenizer`. "
            "The calibration or the scale is folded into its last layer."
        ),
    )


def write_backbone(source: Source, folder: Path) -> None:
    _write_checkpoint(source, folder, "Model", export_backbone(source.encoder.backbone))


def _obstacle(source: Source) -> str | None:
    """Their classifier is always a linear layer on the pooler's output for one sequence."""
    if source.layout == "each_text":
        return "reads a pair as one sequence, and a siamese model reads each text alone"
    if source.head.pooling != "pooler":
        return f"reads the first token through BERT's pooler, and this head has {source.head.pooling} pooling"
    if source.saved.manifest.head.own_class:
        return "has one linear layer after the pooler, and this head is a class of your own"
    if source.saved.manifest.head.layers:
        return "has one linear layer after the pooler, and this head has hidden layers too"
    return None


def _write_classifier(source: Source, folder: Path) -> None:
    backbone = export_backbone(source.encoder.backbone)
    weight, bias = source.output_layer()
    if source.saved.manifest.architecture.model_type == "bert":
        weights = {f"bert.{name}": tensor for name, tensor in backbone.items()}
        weights |= {"classifier.weight": weight, "classifier.bias": bias}
    else:  # RoBERTa's classifier has the same two layers, but owns the first
        weights = {
            f"roberta.{name}".replace("roberta.pooler", "classifier"): tensor
            for name, tensor in backbone.items()
        }
        weights |= {"classifier.out_proj.weight": weight, "classifier.out_proj.bias": bias}
    labels = [str(label) for label in source.spec.classes or [source.spec.label_column]]
    _write_checkpoint(
        source,
        folder,
        "ForSequenceClassification",
        weights,
        id2label=dict(enumerate(labels)),
        label2id={label: place for place, label in enumerate(labels)},
        problem_type="single_label_classification" if source.spec.classes else "regression",
    )


def _write_checkpoint(source: Source, folder: Path, kind: str, weights: Weights, **config: Any) -> None:
    architecture = source.saved.manifest.architecture
    config |= architecture.model_dump(exclude_none=True)
    config["architectures"] = [CLASS_PREFIXES[architecture.model_type] + kind]
    AutoConfig.for_model(**config).save_pretrained(folder)
    (folder / "model.safetensors").write_bytes(safetensors.torch.save(weights, {"format": "pt"}))

    # The generic class takes tokenizer.json as it is, where BertTokenizer would rebuild it from defaults.
    tokenizer = padding_tokenizer(source)
    special = {
        role: token
        for role, tokens in SPECIAL_TOKENS.items()
        for token in tokens
        if token in (added.content for added in tokenizer.get_added_tokens_decoder().values())
    }
    segments = ["token_type_ids"] if architecture.type_vocab_size > 1 else []
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        model_max_length=source.encoder.tokenizer.max_length,
        model_input_names=["input_ids", *segments, "attention_mask"],
        **special,
    ).save_pretrained(folder)

"""Reading the head of a Transformers checkpoint from its config.json."""

import re
from typing import Any, NamedTuple

from sloth.models.store.pretrained_spec import PretrainedSpec, linear_head
from sloth.runtime.spec import Pipeline


class Layer(NamedTuple):
    """A layer between a classifier's pooling and its output layer.

    Attributes:
        kind: What it computes, as `NeckLayer.kind` names it.
        name: The name of its weights. An activation has none.
        bias_key: The config key that says whether it has a bias. By default, all weighted layers do.
    """

    kind: str
    name: str = ""
    bias_key: str = ""


class Classifier(NamedTuple):
    """The layers of a model family's `ForSequenceClassification` head.

    Attributes:
        output: The name of the output layer.
        pooler: The name of the dense layer that, with a tanh, is applied to the first token, as in BERT.
        neck: The layers between the pooling and the output layer.
    """

    output: str = "classifier"
    pooler: str | None = None
    neck: tuple[Layer, ...] = ()


_ROBERTA = Classifier(output="classifier.out_proj", pooler="classifier.dense")
_DEBERTA = Classifier(neck=(Layer("linear", "pooler.dense"), Layer("gelu")))
CLASSIFIERS = {
    "bert": Classifier(pooler="pooler.dense"),
    "albert": Classifier(pooler="pooler"),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "camembert": _ROBERTA,
    "mpnet": _ROBERTA,
    "distilbert": Classifier(neck=(Layer("linear", "pre_classifier"), Layer("relu"))),
    "electra": Classifier("classifier.out_proj", neck=(Layer("linear", "classifier.dense"), Layer("gelu"))),
    "deberta": _DEBERTA,
    "deberta-v2": _DEBERTA,
    "modernbert": Classifier(
        neck=(
            Layer("linear", "head.dense", "classifier_bias"),
            Layer("gelu"),
            Layer("layernorm", "head.norm", "norm_bias"),
        )
    ),
}


def read_head(spec: PretrainedSpec, config: dict[str, Any]) -> None:
    """Add a checkpoint's sequence classifier to its spec, or record that sloth cannot run its head.

    Args:
        spec: The description of the checkpoint, which is changed in place.
        config: The contents of its config.json.
    """
    class_names = config.get("architectures") or []
    family = spec.architecture.model_type
    if not any(_is_standard_class(name, family, "ForSequenceClassification") for name in class_names):
        for name in class_names:
            if not _is_bare_encoder(name, family):
                spec.unsupported_layers.append(f"the head of {name}")
        return

    unsupported = _unsupported_part(config, family)
    if unsupported:
        spec.unsupported_layers.append(unsupported)
    else:
        _read_classifier(spec, config, CLASSIFIERS[family])


def _unsupported_part(config: dict[str, Any], family: str) -> str | None:
    if config.get("problem_type") == "multi_label_classification":
        return "its classifier, which gives several labels to a text"
    if family not in CLASSIFIERS:
        return f"the classifier of a {family} model"
    if any(config.get(key, "gelu") != "gelu" for key in ("pooler_hidden_act", "classifier_activation")):
        return "its classifier, whose activation is not GELU"
    if config.get("classifier_pooling", "cls") not in ("cls", "mean", "max"):
        return f"its pooling by {config['classifier_pooling']}"
    return None


def _read_classifier(spec: PretrainedSpec, config: dict[str, Any], classifier: Classifier) -> None:
    id2label = config.get("id2label") or {}
    num_labels = len(id2label) or config.get("num_labels") or config.get("_num_labels") or 2
    spec.labels = [id2label.get(str(index), f"LABEL_{index}") for index in range(num_labels)]
    spec.pooler_name = classifier.pooler
    spec.output_name = classifier.output
    if num_labels > 1 and config.get("problem_type") == "regression":
        spec.unsupported_layers.append("its head, which gives several scores to a text")
        return

    spec.model = "cross"
    spec.pipeline = Pipeline()
    if classifier.pooler:
        spec.head = linear_head("pooler", "auto")
    else:
        spec.head = linear_head(config.get("classifier_pooling", "cls"), "auto")

    for layer in classifier.neck:
        size = None
        if layer.kind == "linear":
            size = spec.architecture.hidden_size
        has_bias = bool(layer.name)
        if layer.bias_key:
            has_bias = bool(config.get(layer.bias_key))
        spec.add_to_neck(layer.kind, layer.name, size, has_bias)


def _is_bare_encoder(class_name: str, family: str) -> bool:
    """Return whether a model class has no head, apart from one for pre-training."""
    if class_name.endswith(("ForMaskedLM", "ForPreTraining")):
        return True
    return _is_standard_class(class_name, family, "Model")


def _is_standard_class(class_name: str, family: str, suffix: str) -> bool:
    """Return whether a class is named as Transformers names its own, such as BertModel but not HF_ColBERT."""
    prefixes = [re.sub("[-_]", "", name) for name in (family, *CLASSIFIERS)]
    return any(class_name.lower() == prefix + suffix.lower() for prefix in prefixes)

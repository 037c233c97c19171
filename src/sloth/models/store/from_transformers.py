"""Reading the head of a Transformers checkpoint from its config.json."""

import re
from typing import Any, NamedTuple

from sloth.models.store.spec import PretrainedSpec, linear_head
from sloth.runtime.spec import Pipeline


class Layer(NamedTuple):
    """A step between the pooling and the output layer."""

    kind: str
    name: str = ""  # of its weights
    bias_key: str = ""  # of the config, if it has a bias only where that says so


class Classifier(NamedTuple):
    """Where a family's sequence classifier keeps its parts."""

    output: str = "classifier"
    pooler: str | None = None  # a dense layer and tanh on the first token, as BERT has
    neck: tuple[Layer, ...] = ()


CLASSIFIERS = {
    "bert": Classifier(pooler="pooler.dense"),
    "albert": Classifier(pooler="pooler"),
    **dict.fromkeys(
        ["roberta", "xlm-roberta", "camembert", "mpnet"],
        Classifier("classifier.out_proj", "classifier.dense"),
    ),
    "distilbert": Classifier(neck=(Layer("linear", "pre_classifier"), Layer("relu"))),
    "electra": Classifier("classifier.out_proj", neck=(Layer("linear", "classifier.dense"), Layer("gelu"))),
    **dict.fromkeys(
        ["deberta", "deberta-v2"], Classifier(neck=(Layer("linear", "pooler.dense"), Layer("gelu")))
    ),
    "modernbert": Classifier(
        neck=(
            Layer("linear", "head.dense", "classifier_bias"),
            Layer("gelu"),
            Layer("layernorm", "head.norm", "norm_bias"),
        )
    ),
}


def read_head(spec: PretrainedSpec, config: dict[str, Any]) -> None:
    kinds, family = config.get("architectures") or [], spec.architecture.model_type
    if not any(_is_standard(kind, family, "ForSequenceClassification") for kind in kinds):
        spec.lost += [f"the head of {kind}" for kind in kinds if not _is_headless(kind, family)]
    elif config.get("problem_type") == "multi_label_classification":
        spec.lost.append("its classifier, which gives several labels to a text")
    elif family not in CLASSIFIERS:
        spec.lost.append(f"the classifier of a {family} model")
    elif {config.get(key, "gelu") for key in ("pooler_hidden_act", "classifier_activation")} != {"gelu"}:
        spec.lost.append("its classifier, whose activation is not GELU")
    elif config.get("classifier_pooling", "cls") not in ("cls", "mean", "max"):
        spec.lost.append(f"its pooling by {config['classifier_pooling']}")
    else:
        _read_classifier(spec, config, CLASSIFIERS[family])


def _read_classifier(spec: PretrainedSpec, config: dict[str, Any], classifier: Classifier) -> None:
    names = config.get("id2label") or {}
    count = len(names) or config.get("num_labels") or config.get("_num_labels") or 2
    spec.labels = [names.get(str(place), f"LABEL_{place}") for place in range(count)]
    spec.pooler_name, spec.output_name = classifier.pooler, classifier.output
    if count > 1 and config.get("problem_type") == "regression":
        spec.lost.append("its head, which gives several scores to a text")
        return
    spec.model, spec.pipeline = "cross", Pipeline()
    spec.head = linear_head(
        "pooler" if classifier.pooler else config.get("classifier_pooling", "cls"), "auto"
    )
    for kind, name, bias_key in classifier.neck:
        size = spec.architecture.hidden_size if kind == "linear" else None
        spec.add_to_neck(kind, name, size, bias=bool(config.get(bias_key) if bias_key else name))


def _is_headless(kind: str, family: str) -> bool:
    return kind.endswith(("ForMaskedLM", "ForPreTraining")) or _is_standard(kind, family, "Model")


def _is_standard(kind: str, family: str, ending: str) -> bool:
    """Named as Transformers names its classes. Another, such as HF_ColBERT, has a head of its own."""
    return kind.lower() in (re.sub("[-_]", "", each) + ending.lower() for each in (family, *CLASSIFIERS))

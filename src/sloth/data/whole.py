"""What a checkpoint holds beyond its encoder: a classifier, or sentence-transformers' modules."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from sloth.data.architecture import read_architecture, read_json
from sloth.data.pretrained import inside


class Layer(NamedTuple):
    """A step between the pooling and the output layer."""

    kind: str
    name: str = ""  # of its weights. Those of a module's folder have that folder in front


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
        neck=(Layer("linear", "head.dense"), Layer("gelu"), Layer("layernorm", "head.norm"))
    ),
}
ACTIVATIONS = ("tanh", "gelu", "relu", "sigmoid")
POOLING_FLAGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}


@dataclass
class Whole:
    model: Literal["cross", "sbert"] | None = None  # None: the checkpoint is an encoder and no more
    pooling: str = "mean"
    pooler: str | None = None
    neck: list[Layer] = field(default_factory=list)
    output: str | None = None
    labels: list[str] = field(default_factory=list)  # one, for a score
    activation: Literal["identity", "sigmoid"] = "identity"  # of a score
    is_regression: bool = False  # whether a score is on the scale of its training labels
    normalize: bool = False
    prompts: dict[str, str] = field(default_factory=dict)
    default_prompt: str | None = None
    similarity: str = "cosine"
    lowercase: bool = False
    max_length: int | None = None
    lost: list[str] = field(default_factory=list)  # the parts that sloth cannot run

    def for_training(self, model: str, pooling: str) -> "Whole":
        """The parts that keep their meaning in a run with these keys."""
        if model != self.model or self.lost:
            return Whole()
        return self if pooling == self.pooling or model == "sbert" else Whole(max_length=self.max_length)

    def left_out_of(self, wanted: "Whole") -> list[str]:
        """In words. Mean pooling and a length are not worth naming: a run has its own."""
        has = {
            "its classifier": self.output,
            f"its {self.pooling} pooling": self.model == "sbert" and self.pooling != "mean",
            "the layers after its pooling": self.model == "sbert" and self.neck,
            "its prompts": any(self.prompts.values()),
            "its lower-casing": self.lowercase,
        }
        return [] if wanted is self else [*self.lost, *(part for part, is_there in has.items() if is_there)]


def read_whole(folder: Path) -> Whole:
    config, modules = read_json(folder / "config.json"), read_json(folder / "modules.json", absent=[])
    options = read_json(folder / "config_sentence_transformers.json", absent={}) if modules else {}
    whole, kinds = Whole(), config.get("architectures") or []
    if len(modules) > 1:
        _read_modules(whole, folder, modules, options)
    elif any(kind.endswith("ForSequenceClassification") for kind in kinds):
        _read_classifier(whole, config)
    else:
        whole.lost += [f"the head of {kind}" for kind in kinds if "For" in kind and not _is_pretraining(kind)]
    if whole.model is None:
        return whole

    theirs = config.get("sentence_transformers", {}).get("activation_fn")
    named = options.get("activation_fn") or theirs or config.get("sbert_ce_default_activation_function")
    if whole.model == "cross" and len(whole.labels) == 1:
        # Unless it is told otherwise, a CrossEncoder squashes its score, and so does Transformers' pipeline.
        whole.is_regression = config.get("problem_type") == "regression" and not named
        activation = _class_name(named or ("identity" if whole.is_regression else "sigmoid"))
        whole.activation = "sigmoid" if activation == "sigmoid" else "identity"
        whole.lost += [f"the activation {named}"] * (activation not in ("identity", "sigmoid"))
    whole.prompts = {name: text or "" for name, text in (options.get("prompts") or {}).items()}
    whole.default_prompt = whole.prompts.get(options.get("default_prompt_name") or "") or None
    if whole.model == "cross" and whole.default_prompt:
        whole.lost.append("its default prompt")
        whole.default_prompt = None
    reading = read_json(folder / "sentence_bert_config.json", absent={})
    stated = read_json(folder / "tokenizer_config.json", absent={}).get("model_max_length")
    limit = read_architecture(folder).max_length
    whole.max_length = int(min(reading.get("max_seq_length") or stated or limit, limit))
    whole.lowercase = bool(reading.get("do_lower_case"))
    return whole


def _read_classifier(whole: Whole, config: dict[str, Any]) -> None:
    layout = CLASSIFIERS.get(family := config.get("model_type", "bert"))
    if config.get("problem_type") == "multi_label_classification":
        whole.lost.append("its classifier, which gives several labels to a text")
    elif layout is None:
        whole.lost.append(f"the classifier of a {family} model")
    elif {config.get(key, "gelu") for key in ("pooler_hidden_act", "classifier_activation")} != {"gelu"}:
        whole.lost.append("its classifier, whose activation is not GELU")
    else:
        whole.model, whole.pooler, whole.output = "cross", layout.pooler, layout.output
        whole.pooling = "pooler" if layout.pooler else config.get("classifier_pooling", "cls")
        whole.neck, names = list(layout.neck), config.get("id2label") or {}
        count = len(names) or config.get("num_labels") or config.get("_num_labels") or 2
        whole.labels = [names.get(str(place), f"LABEL_{place}") for place in range(count)]
        if count > 1 and config.get("problem_type") == "regression":
            whole.model, whole.lost = None, ["its head, which gives several scores to a text"]


def _read_modules(whole: Whole, folder: Path, modules: list[dict[str, Any]], options: dict[str, Any]) -> None:
    whole.model = "cross" if options.get("model_type") == "CrossEncoder" else "sbert"
    for module in modules[1:]:
        kind, path = _class_name(module["type"]), inside(module["path"])
        config = read_json(folder / path / "config.json") if kind in ("pooling", "dense") else {}
        if kind == "pooling":
            _read_pooling(whole, config, has_prompts=any((options.get("prompts") or {}).values()))
        elif kind == "dense" and not config.get("use_residual"):
            activation = _class_name(config.get("activation_function", "tanh"))
            whole.neck += [
                Layer("linear", f"{path}/linear"),
                *[Layer(activation)] * (activation in ACTIVATIONS),
            ]
            whole.lost += [f"the activation of {path}"] * (activation not in (*ACTIVATIONS, "identity"))
            whole.labels = [f"LABEL_{place}" for place in range(config["out_features"])]
        elif kind in ("layernorm", "normalize"):
            whole.neck.append(Layer(kind, f"{path}/norm"))
        elif kind != "dropout":
            whole.lost.append(f"the module {path or module['type']}")
    last = whole.neck[-1].kind if whole.neck else None
    if whole.model == "cross" and last == "linear":
        whole.output = whole.neck.pop().name
    elif whole.model == "cross":
        whole.model, whole.lost = None, ["its head, which does not end in a linear layer"]
    else:
        whole.labels, whole.normalize = [], last == "normalize"
        del whole.neck[
            len(whole.neck) - whole.normalize :
        ]  # a head learns better from vectors of full length
        if options.get("truncate_dim"):
            whole.lost.append("its truncate_dim")
        if options.get("similarity_fn_name") not in (None, "cosine") and not whole.normalize:
            whole.similarity = options["similarity_fn_name"]


def _read_pooling(whole: Whole, config: dict[str, Any], has_prompts: bool) -> None:
    flags = [
        key.removeprefix("pooling_mode_") for key in config if key.startswith("pooling_mode_") and config[key]
    ]
    named = config.get("pooling_mode") or [POOLING_FLAGS.get(flag, flag) for flag in flags] or "mean"
    modes = [named] if isinstance(named, str) else named
    if len(modes) == 1 and modes[0] in POOLING_FLAGS.values():
        whole.pooling = modes[0]
    else:
        whole.lost.append(f"its pooling by {' and '.join(modes)}")
    if has_prompts and not config.get("include_prompt", True):
        whole.lost.append("its pooling that leaves the prompt out")


def _is_pretraining(kind: str) -> bool:
    return kind.endswith(("ForMaskedLM", "ForPreTraining"))


def _class_name(path: str) -> str:
    return path.rpartition(".")[2].lower()

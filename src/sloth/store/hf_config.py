"""What a checkpoint holds beyond its encoder: a classifier, or sentence-transformers' modules."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from sloth.nn.architecture import read_architecture, read_json
from sloth.store.hub import ADD_ONS, inside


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

# The settings of sentence-transformers that sloth knows, with the values that it runs. Any other is refused.
Known = dict[str, tuple[Any, ...] | None]  # None: any value
MODEL_KEYS: Known = {
    **dict.fromkeys(["__version__", "requirements", "keep_in_fp32_modules"]),
    **dict.fromkeys(["prompts", "default_prompt_name", "activation_fn", "similarity_fn_name"]),
    "model_type": ("SentenceTransformer", "CrossEncoder"),
}
TRANSFORMER_KEYS: Known = {
    **dict.fromkeys(["max_seq_length", "do_lower_case", "unpad_inputs"]),
    "backend": ("torch",),
    "transformer_task": ("feature-extraction", "sequence-classification"),
    "module_output_name": ("token_embeddings", "scores"),
    "modality_config": tuple(
        {"text": {"method": "forward", "method_output_name": name}}
        for name in ("last_hidden_state", "logits")
    ),
}
MODULE_KEYS: Known = {
    **dict.fromkeys(["word_embedding_dimension", "embedding_dimension", "pooling_mode", "include_prompt"]),
    **dict.fromkeys(["in_features", "out_features", "bias", "activation_function", "dimension", "dropout"]),
    "use_residual": (False,),
    "module_input_name": ("sentence_embedding",),
    "module_output_name": ("sentence_embedding", "scores"),
}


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
    # What sloth cannot run. Training then takes the encoder alone, or keeps all but what is set aside.
    lost: list[str] = field(default_factory=list)
    set_aside: list[str] = field(default_factory=list)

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
        dropped = [part for part, is_there in has.items() if is_there and wanted is not self]
        measure = [f"its similarity_fn_name={self.similarity}"] * (self.similarity != "cosine")
        return [*self.lost, *self.set_aside, *measure, *dropped]


def read_whole(folder: Path) -> Whole:
    config, modules = read_json(folder / "config.json"), read_json(folder / "modules.json", absent=[])
    options = read_json(folder / "config_sentence_transformers.json", absent={}) if modules else {}
    reading = read_json(folder / "sentence_bert_config.json", absent={})
    cutting = read_json(folder / "tokenizer_config.json", absent={})
    whole, kinds = Whole(), config.get("architectures") or []
    if len(modules) > 1:
        _read_modules(whole, folder, modules, options)
    elif any(_is_standard(kind, config, "ForSequenceClassification") for kind in kinds):
        _read_classifier(whole, config)
    else:
        whole.lost += [f"the head of {kind}" for kind in kinds if not _is_headless(kind, config)]
    if modules and (_kind_of(modules[0]) != "transformer" or modules[0].get("path")):
        whole.lost.append(f"the module {modules[0].get('path') or modules[0]['type']}")

    if not whole.normalize:  # between vectors of length 1, every measure gives the cosine's order
        whole.similarity = options.get("similarity_fn_name") or "cosine"
    whole.set_aside = [
        *(part for part, files in ADD_ONS.items() if any((folder / file).is_file() for file in files)),
        *_unknown(options, MODEL_KEYS),
        *_unknown(reading, TRANSFORMER_KEYS),
        *["its cutting of a long text's start"] * _cuts_the_start(folder, cutting),
    ]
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
    stated, limit = cutting.get("model_max_length"), read_architecture(folder).max_length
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
    if "pooling" not in (_class_name(module["type"]) for module in modules):
        whole.lost.append("its vector for each token, as ColBERT and PyLate have")
        return
    for place, module in enumerate(modules[1:]):
        kind, path = _kind_of(module), inside(module["path"])
        config = read_json(folder / path / "config.json", None if kind in ("pooling", "dense") else {})
        if (kind == "pooling") != (place == 0):
            kind = "out of place"
        if kind == "pooling":
            _read_pooling(whole, config, has_prompts=any((options.get("prompts") or {}).values()))
        elif kind == "dense":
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
            continue
        others = {key: value for key, value in config.items() if not key.startswith("pooling_mode_")}
        whole.lost += [f"{setting} in {path}" for setting in _unknown(others, MODULE_KEYS)]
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


def _unknown(settings: dict[str, Any], known: Known) -> list[str]:
    return [
        f"its {key}={value!s:.60}"
        for key, value in settings.items()
        if value not in (None, {}, [])
        and (allowed := known.get(key, ())) is not None
        and value not in allowed
    ]


def _cuts_the_start(folder: Path, options: dict[str, Any]) -> bool:
    if "truncation_side" in options or not (folder / "tokenizer.json").is_file():
        return options.get("truncation_side") == "left"
    with (folder / "tokenizer.json").open("rb") as file:  # it comes first, before megabytes of vocabulary
        return bool(re.search(rb'"truncation":\s*\{[^}]*"Left"', file.read(1000)))


def _is_headless(kind: str, config: dict[str, Any]) -> bool:
    return kind.endswith(("ForMaskedLM", "ForPreTraining")) or _is_standard(kind, config, "Model")


def _is_standard(kind: str, config: dict[str, Any], ending: str) -> bool:
    """Named as Transformers names its classes. Another, such as HF_ColBERT, has a head of its own."""
    families = (config.get("model_type", "bert"), *CLASSIFIERS)
    return kind.lower() in (re.sub("[-_]", "", family) + ending.lower() for family in families)


def _kind_of(module: dict[str, Any]) -> str:
    """Someone else's class may do anything, whatever it is called."""
    return _class_name(module["type"]) if module["type"].startswith("sentence_transformers.") else "foreign"


def _class_name(path: str) -> str:
    return path.rpartition(".")[2].lower()

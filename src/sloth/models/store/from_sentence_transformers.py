"""Reading the modules and the settings of a sentence-transformers folder."""

from typing import Any

from sloth.models.backbones.architecture import read_json
from sloth.models.store.hub import inside
from sloth.models.store.spec import PretrainedSpec, linear_head
from sloth.runtime.spec import Pipeline

ACTIVATIONS = ("tanh", "gelu", "relu", "sigmoid")
POOLING_FLAGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}

# The settings of sentence-transformers that sloth knows, with the values that it runs. Any other is refused.
Known = dict[str, tuple[Any, ...] | None]  # None: any value
MODEL_KEYS: Known = {
    **dict.fromkeys(["__version__", "requirements", "keep_in_fp32_modules"]),
    **dict.fromkeys(["prompts", "default_prompt_name", "activation_fn"]),
    "similarity_fn_name": ("cosine", "dot", "dot_product", "euclidean", "manhattan"),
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


def read_modules(spec: PretrainedSpec, modules: list[dict[str, Any]], options: dict[str, Any]) -> None:
    """Those after the first, which is the encoder."""
    spec.has_vectors = options.get("model_type") != "CrossEncoder"
    spec.model = "sbert" if spec.has_vectors else "cross"
    spec.pipeline = pipeline = Pipeline()
    if "pooling" not in (class_name(module["type"]) for module in modules):
        spec.lost.append("its vector for each token, as ColBERT and PyLate have")
        return
    for place, module in enumerate(modules[1:]):
        kind, path = kind_of(module), inside(module["path"])
        config = read_json(spec.folder / path / "config.json", None if kind in ("pooling", "dense") else {})
        if (kind == "pooling") != (place == 0):
            kind = "out of place"
        if kind == "pooling":
            _read_pooling(spec, config, has_prompts=any((options.get("prompts") or {}).values()))
        elif kind == "dense":
            _read_dense(spec, config, path)
        elif kind in ("layernorm", "normalize"):
            spec.add_to_neck(kind, f"{path}/norm", bias=kind == "layernorm")
        elif kind != "dropout":
            spec.lost.append(f"the module {path or module['type']}")
            continue
        others = {key: value for key, value in config.items() if not key.startswith("pooling_mode_")}
        spec.lost += [f"{setting} in {path}" for setting in unknown(others, MODULE_KEYS)]

    last = pipeline.neck[-1].kind if pipeline.neck else None
    if not spec.is_siamese and last == "linear":
        spec.output_name = spec.neck_names.pop()
        spec.labels = [f"LABEL_{place}" for place in range(pipeline.neck.pop().size or 0)]
    elif not spec.is_siamese:
        spec.pipeline, spec.lost = None, ["its head, which does not end in a linear layer"]
    elif last == "normalize":  # left to `encode`: a head learns better from vectors of full length
        del pipeline.neck[-1], spec.neck_names[-1]
        pipeline.normalize = True


def _read_pooling(spec: PretrainedSpec, config: dict[str, Any], has_prompts: bool) -> None:
    flags = [
        key.removeprefix("pooling_mode_") for key in config if key.startswith("pooling_mode_") and config[key]
    ]
    named = config.get("pooling_mode") or [POOLING_FLAGS.get(flag, flag) for flag in flags] or "mean"
    modes = [named] if isinstance(named, str) else named
    if len(modes) == 1 and modes[0] in POOLING_FLAGS.values():
        spec.head = linear_head(modes[0], "cosine" if spec.has_vectors else "auto")
    else:
        spec.lost.append(f"its pooling by {' and '.join(modes)}")
    if has_prompts and not config.get("include_prompt", True):
        spec.lost.append("its pooling that leaves the prompt out")


def _read_dense(spec: PretrainedSpec, config: dict[str, Any], path: str) -> None:
    spec.add_to_neck("linear", f"{path}/linear", config["out_features"], config.get("bias", True))
    activation = class_name(config.get("activation_function", "tanh"))
    if activation in ACTIVATIONS:
        spec.add_to_neck(activation)
    elif activation != "identity":
        spec.lost.append(f"the activation of {path}")


def read_prompts(spec: PretrainedSpec, options: dict[str, Any]) -> None:
    assert spec.pipeline
    prompts = {name: text or "" for name, text in (options.get("prompts") or {}).items()}
    default = prompts.get(options.get("default_prompt_name") or "") or None
    if default and not spec.is_siamese:
        spec.lost.append("its default prompt")
    spec.pipeline.prompts, spec.pipeline.default_prompt = prompts, default
    spec.pipeline.falls_back = not any(prompts.values())  # without prompts, both ways are the same


def unknown(settings: dict[str, Any], known: Known) -> list[str]:
    return [
        f"its {key}={value!s:.60}"
        for key, value in settings.items()
        if value not in (None, {}, [])
        and (allowed := known.get(key, ())) is not None
        and value not in allowed
    ]


def kind_of(module: dict[str, Any]) -> str:
    """Someone else's class may do anything, whatever it is called."""
    return class_name(module["type"]) if module["type"].startswith("sentence_transformers.") else "foreign"


def class_name(path: str) -> str:
    return path.rpartition(".")[2].lower()

"""Reading the modules and the settings of a sentence-transformers folder."""

from typing import Any

from sloth.models.backbones.architecture import read_json
from sloth.models.store.checkpoint_files import checked_relative_path
from sloth.models.store.pretrained_spec import PretrainedSpec, linear_head
from sloth.runtime.spec import Pipeline

ACTIVATIONS = ("tanh", "gelu", "relu", "sigmoid")
# The older configs name a pooling by a flag, `pooling_mode_FLAG`.
POOLING_FLAGS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}
POOLING_FLAG_PREFIX = "pooling_mode_"

# The settings that sloth knows, with the values that it supports. Any other setting is refused.
SupportedValues = dict[str, tuple[Any, ...] | None]
ANY_VALUE = None
MODEL_KEYS: SupportedValues = {  # of config_sentence_transformers.json
    "__version__": ANY_VALUE,
    "requirements": ANY_VALUE,
    "keep_in_fp32_modules": ANY_VALUE,
    "prompts": ANY_VALUE,
    "default_prompt_name": ANY_VALUE,
    "activation_fn": ANY_VALUE,
    "similarity_fn_name": ("cosine", "dot", "dot_product", "euclidean", "manhattan"),
    "model_type": ("SentenceTransformer", "CrossEncoder"),
}
TRANSFORMER_KEYS: SupportedValues = {  # of sentence_bert_config.json
    "max_seq_length": ANY_VALUE,
    "do_lower_case": ANY_VALUE,
    "unpad_inputs": ANY_VALUE,
    "backend": ("torch",),
    "transformer_task": ("feature-extraction", "sequence-classification"),
    "module_output_name": ("token_embeddings", "scores"),
    "modality_config": (
        {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
        {"text": {"method": "forward", "method_output_name": "logits"}},
    ),
}
MODULE_KEYS: SupportedValues = {  # of the config.json in a module's folder
    "word_embedding_dimension": ANY_VALUE,
    "embedding_dimension": ANY_VALUE,
    "pooling_mode": ANY_VALUE,
    "include_prompt": ANY_VALUE,
    "in_features": ANY_VALUE,
    "out_features": ANY_VALUE,
    "bias": ANY_VALUE,
    "activation_function": ANY_VALUE,
    "dimension": ANY_VALUE,
    "dropout": ANY_VALUE,
    "use_residual": (False,),
    "module_input_name": ("sentence_embedding",),
    "module_output_name": ("sentence_embedding", "scores"),
}


def read_modules(spec: PretrainedSpec, modules: list[dict[str, Any]], options: dict[str, Any]) -> None:
    """Add the modules that follow the encoder to a spec: the pooling, and the layers after it.

    Args:
        spec: The description of the checkpoint, which is changed in place.
        modules: The contents of modules.json. The first is the encoder.
        options: The contents of config_sentence_transformers.json.

    Raises:
        SlothError: If a module's config is missing or damaged, or its path leaves the checkpoint's folder.
    """
    if options.get("model_type") == "CrossEncoder":
        spec.model = "cross"
    else:
        spec.model = "sbert"
    spec.has_vectors = spec.is_siamese
    spec.pipeline = Pipeline()
    if not any(class_name(module["type"]) == "pooling" for module in modules):
        spec.unsupported_layers.append("its vector for each token, as ColBERT and PyLate have")
        return

    has_prompts = any((options.get("prompts") or {}).values())
    for index, module in enumerate(modules[1:]):
        _read_module(spec, module, follows_encoder=index == 0, has_prompts=has_prompts)
    _take_last_layer_from_neck(spec)


def _read_module(
    spec: PretrainedSpec, module: dict[str, Any], follows_encoder: bool, has_prompts: bool
) -> None:
    kind = module_kind(module)
    path = checked_relative_path(module["path"])
    config_file = spec.folder / path / "config.json"
    if kind in ("pooling", "dense"):
        config = read_json(config_file)
    else:
        config = read_json(config_file, absent={})

    if follows_encoder:
        supported_kinds = ["pooling"]
    else:
        supported_kinds = ["dense", "layernorm", "normalize", "dropout"]
    if kind not in supported_kinds:
        spec.unsupported_layers.append(f"the module {path or module['type']}")
        return

    if kind == "pooling":
        _read_pooling(spec, config, has_prompts)
    elif kind == "dense":
        _read_dense(spec, config, path)
    elif kind in ("layernorm", "normalize"):
        spec.add_to_neck(kind, f"{path}/norm", bias=kind == "layernorm")

    settings = {key: value for key, value in config.items() if not key.startswith(POOLING_FLAG_PREFIX)}
    for setting in unsupported_settings(settings, MODULE_KEYS):
        spec.unsupported_layers.append(f"{setting} in {path}")


def _take_last_layer_from_neck(spec: PretrainedSpec) -> None:
    """Move the last of the layers after pooling to where sloth keeps it.

    A cross-encoder's linear layer becomes its output layer, and a siamese model's final normalization
    becomes an option of `encode`.
    """
    pipeline = spec.pipeline
    assert pipeline
    last_kind = None
    if pipeline.neck:
        last_kind = pipeline.neck[-1].kind

    if spec.is_siamese:
        if last_kind == "normalize":  # a head learns better from vectors that are not normalized
            pipeline.neck.pop()
            spec.neck_names.pop()
            pipeline.normalize = True
    elif last_kind == "linear":
        output_layer = pipeline.neck.pop()
        spec.output_name = spec.neck_names.pop()
        spec.labels = [f"LABEL_{index}" for index in range(output_layer.size or 0)]
    else:
        spec.pipeline = None
        spec.unsupported_layers = ["its head, which does not end in a linear layer"]


def _read_pooling(spec: PretrainedSpec, config: dict[str, Any], has_prompts: bool) -> None:
    modes = _pooling_modes(config)
    if len(modes) != 1 or modes[0] not in POOLING_FLAGS.values():
        spec.unsupported_layers.append(f"its pooling by {' and '.join(modes)}")
    elif spec.has_vectors:
        spec.head = linear_head(modes[0], "cosine")
    else:
        spec.head = linear_head(modes[0], "auto")

    if has_prompts and not config.get("include_prompt", True):
        spec.unsupported_layers.append("its pooling that leaves the prompt out")


def _pooling_modes(config: dict[str, Any]) -> list[str]:
    """List the poolings whose vectors a Pooling module concatenates."""
    named = config.get("pooling_mode")
    if named and isinstance(named, str):
        return [named]
    if named:
        return named

    modes = []
    for key, is_on in config.items():
        if is_on and key.startswith(POOLING_FLAG_PREFIX):
            flag = key.removeprefix(POOLING_FLAG_PREFIX)
            modes.append(POOLING_FLAGS.get(flag, flag))
    return modes or ["mean"]


def _read_dense(spec: PretrainedSpec, config: dict[str, Any], path: str) -> None:
    spec.add_to_neck("linear", f"{path}/linear", config["out_features"], config.get("bias", True))
    activation = class_name(config.get("activation_function", "tanh"))
    if activation in ACTIVATIONS:
        spec.add_to_neck(activation)
    elif activation != "identity":
        spec.unsupported_layers.append(f"the activation of {path}")


def read_prompts(spec: PretrainedSpec, options: dict[str, Any]) -> None:
    """Add a checkpoint's prompts to its spec.

    Args:
        spec: The description of the checkpoint. Its `pipeline` is changed in place.
        options: The contents of config_sentence_transformers.json.
    """
    assert spec.pipeline
    prompts = {name: text or "" for name, text in (options.get("prompts") or {}).items()}
    default_name = options.get("default_prompt_name") or ""
    default_prompt = prompts.get(default_name) or None
    if default_prompt and not spec.is_siamese:
        spec.unsupported_layers.append("its default prompt")
    spec.pipeline.prompts = prompts
    spec.pipeline.default_prompt = default_prompt
    # Without prompts the flag makes no difference, and its default keeps the model's checksum as it was.
    spec.pipeline.falls_back = not any(prompts.values())


def unsupported_settings(settings: dict[str, Any], supported: SupportedValues) -> list[str]:
    """Describe each setting whose key sloth does not know, or whose value it cannot run.

    Args:
        settings: The contents of one of the checkpoint's config files. Empty values are ignored.
        supported: The table of supported values for that file.
    """
    descriptions = []
    for key, value in settings.items():
        allowed = supported.get(key, ())
        if value in (None, {}, []) or allowed is None:
            continue
        if value not in allowed:
            descriptions.append(f"its {key}={value!s:.60}")
    return descriptions


def module_kind(module: dict[str, Any]) -> str:
    """Return a module's class name in lower case, or "foreign" if sentence-transformers did not define it."""
    if module["type"].startswith("sentence_transformers."):
        return class_name(module["type"])
    return "foreign"  # another package's class may do anything, whatever it is called


def class_name(path: str) -> str:
    """Return the last part of a dotted path in lower case, such as "tanh" for `torch.nn.Tanh`."""
    return path.rpartition(".")[2].lower()

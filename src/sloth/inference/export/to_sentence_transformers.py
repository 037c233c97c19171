"""The sentence-transformers format: a folder that is made of that library's own modules."""

import gc
import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sloth.errors import SlothError, import_extra
from sloth.files import write_json
from sloth.inference.export import tei
from sloth.inference.export.heads import problem_type
from sloth.inference.export.original import Original, Written
from sloth.inference.export.to_transformers import use_generic_tokenizer_class, write_backbone
from sloth.models.backbones.architecture import read_json
from sloth.models.backbones.static import StaticTable
from sloth.models.heads import PLAIN_LAYERS, CosineHead, DenseHead, Normalize
from sloth.models.store.from_sentence_transformers import POOLING_FLAGS
from sloth.runtime.layouts import Single
from sloth.runtime.rows import Texts
from sloth.runtime.spec import Pipeline

LIBRARY = "sentence-transformers"
# The keys of a module's config that every version of the library reads.
VERSION_2_KEYS = ("in_features", "out_features", "bias", "activation_function", "dimension")


def write(source: Original, folder: Path) -> Written:
    """Write a siamese model as a `SentenceTransformer`, or a cross-encoder as a `CrossEncoder`.

    Args:
        source: The model.
        folder: An empty folder.

    Returns:
        What the folder holds.

    Raises:
        SlothError: If a `CrossEncoder` cannot hold the task, or the library is not installed.
    """
    if source.model.spec.is_siamese:
        return _write_sentence_transformer(source, folder)
    return _write_cross_encoder(source, folder)


def _write_cross_encoder(source: Original, folder: Path) -> Written:
    head = source.head
    if isinstance(source.layout, Single):
        raise SlothError(
            f"{source.spec.name} reads single texts. A CrossEncoder reads pairs, and a SentenceTransformer "
            "gives vectors, not predictions. Use --format onnx, or for vectors, train with model=sbert."
        )
    if not isinstance(head, DenseHead):
        raise SlothError("A CrossEncoder cannot hold a head of your own class. Use --format onnx.")
    if problem_type(source.task) is None:
        raise SlothError(f"A CrossEncoder has no head for the kind {source.spec.kind}. Use --format onnx.")
    library = import_extra("sentence_transformers", LIBRARY)
    from sloth.inference.export.recipes import cross_encoder

    head_modules = [
        *_convert_layers(head.hidden),
        _dense(*source.output_layer(), module_output_name="scores"),
    ]
    activation = nn.Sigmoid() if source.spec.activation == "sigmoid" else nn.Identity()
    _save(library.CrossEncoder, source, head_modules, folder, activation_fn=activation)
    return Written(
        cross_encoder,
        requires=f"'{LIBRARY}>=6'",
        holds="Backbone and head, for `CrossEncoder`, with the calibration or scale in its last layer.",
        notes=[_tei_warning("its older versions do not read a head that is made of modules")],
    )


def _write_sentence_transformer(source: Original, folder: Path) -> Written:
    library = import_extra("sentence_transformers", LIBRARY)
    from sloth.inference.export.recipes import cosine_pairs, sentence_vectors

    head = source.head
    pipeline = source.model.spec.pipeline or Pipeline()
    head_modules: list[nn.Module] = []
    if isinstance(head, CosineHead):
        head_modules += _convert_layers(head.hidden)
    if pipeline.normalize:
        head_modules += _convert_layers(nn.Sequential(Normalize()))
    options = {"similarity_fn_name": "cosine", **_prompt_options(pipeline)}
    _save(library.SentenceTransformer, source, head_modules, folder, **options)
    _rewrite_as_version_2(folder, source.model.tokenizer.max_length)

    notes = []
    tei_obstacle = tei.find_obstacle(folder)
    if tei_obstacle:
        notes.append(_tei_warning(tei_obstacle))
    elif pipeline.default_prompt:
        notes.append("Text Embeddings Inference applies the model's prompt only if you give it the name.")

    holds = "The model's sentence vectors, for `SentenceTransformer`."
    if isinstance(head, CosineHead):
        slope, intercept = source.fold(head.scale.view(1, 1), -(head.scale * head.boundary).view(1))
        about = {"slope": slope[:, 0].tolist(), "intercept": intercept.tolist()}
        holds += " A prediction is a pair's cosine, rescaled by `slope` and `intercept` from `sloth.json`."
        return Written(cosine_pairs, LIBRARY, holds, notes=notes, about=about)
    lacks = (
        "The head is not in this export: a `SentenceTransformer` gives vectors and their cosines, and this "
        "head is layers on top of the vectors. For predictions, use `--format onnx`, which holds any head."
    )
    return Written(sentence_vectors, LIBRARY, holds, lacks, notes, vectors=partial(_sentence_vectors, source))


def _tei_warning(obstacle: str) -> str:
    return (
        f"Text Embeddings Inference cannot be used with this export: {obstacle}. "
        "`sloth serve` serves the original model."
    )


def _sentence_vectors(source: Original, rows: Sequence[Texts]) -> np.ndarray:
    return source.model.encode([text for (text,) in rows])


def _save(model_class: Any, source: Original, head: list[nn.Module], folder: Path, **options: Any) -> None:
    """Save the backbone, its pooling and the head's modules, as one of the library's two classes."""
    with TemporaryDirectory(dir=folder) as backbone_folder:  # its Transformer module loads only from a folder
        modules = [*_pooled_backbone(source, backbone_folder), *head]
        model_class(modules=modules, device="cpu", **options).save(str(folder), create_model_card=False)
        del modules
        gc.collect()  # they map the folder's weights into memory, and Windows cannot delete a mapped file
    for weights in folder.rglob("*.safetensors"):  # saved as private files, which a server could not read
        shutil.copymode(folder / "modules.json", weights)


def _rewrite_as_version_2(folder: Path, max_length: int) -> None:
    """Rewrite the configs in the form of sentence-transformers 2, which every later version and TEI read."""
    modules = read_json(folder / "modules.json")
    for module in modules:
        kind = module["type"].rpartition(".")[2]
        module["type"] = f"sentence_transformers.models.{kind}"
        config_file = folder / module["path"] / "config.json"
        if kind == "Transformer":
            settings = {"max_seq_length": max_length, "do_lower_case": False}
            write_json(folder / "sentence_bert_config.json", settings)
            use_generic_tokenizer_class(folder)
        elif kind == "Pooling":
            write_json(config_file, _version_2_pooling(read_json(config_file)))
        elif config_file.is_file():
            config = read_json(config_file)
            write_json(config_file, {key: value for key, value in config.items() if key in VERSION_2_KEYS})
    write_json(folder / "modules.json", modules)


def _version_2_pooling(config: dict[str, Any]) -> dict[str, Any]:
    flags = {f"pooling_mode_{key}": mode == config["pooling_mode"] for key, mode in POOLING_FLAGS.items()}
    return {
        "word_embedding_dimension": config["embedding_dimension"],
        **flags,
        "pooling_mode_mean_sqrt_len_tokens": False,
    }


def _prompt_options(pipeline: Pipeline) -> dict[str, Any]:
    """Return the library's arguments for the model's prompts."""
    query_prompt, document_prompt = pipeline.side_prompts
    # `encode_query` and `encode_document` look under no other names.
    prompts = pipeline.prompts | {"query": query_prompt, "document": document_prompt}
    default_name = next((name for name, text in prompts.items() if text == pipeline.default_prompt), None)
    return {"prompts": prompts, "default_prompt_name": default_name}


def _pooled_backbone(source: Original, backbone_folder: str) -> Iterator[nn.Module]:
    """Yield the library's modules for the backbone, the pooling, the pooler and the neck."""
    from sentence_transformers.sentence_transformer.modules import Pooling, StaticEmbedding, Transformer

    backbone = source.encoder.backbone
    max_length = source.model.tokenizer.max_length
    if isinstance(backbone, StaticTable):
        tokenizer = source.padding_tokenizer()
        tokenizer.enable_truncation(max_length - 2)  # the module adds no special tokens
        yield StaticEmbedding(tokenizer, backbone.words.weight.detach())
    else:
        write_backbone(source, Path(backbone_folder))
        yield Transformer(backbone_folder, max_seq_length=max_length)
        pooling: Any = source.head.pooling.replace("pooler", "cls")
        yield Pooling(source.architecture.hidden_size, pooling)
        if source.head.pooling == "pooler":
            yield _dense(backbone.pooler.weight, backbone.pooler.bias, nn.Tanh())
    yield from _convert_layers(source.encoder.neck)


def _convert_layers(sequential: nn.Sequential) -> Iterator[nn.Module]:
    """Yield the library's modules for torch layers. An activation joins the layer before it."""
    from sentence_transformers.sentence_transformer import modules

    layers = [layer for layer in sequential if not isinstance(layer, nn.Dropout | nn.Identity)]
    for layer, following in zip(layers, [*layers, None][1:], strict=True):
        activation = None
        if isinstance(following, tuple(PLAIN_LAYERS.values())):
            activation = following
        if isinstance(layer, nn.Linear):
            yield _dense(layer.weight, _bias(layer), activation)
        elif isinstance(layer, Normalize):
            yield modules.Normalize()
        elif isinstance(layer, nn.LayerNorm):
            (width,) = layer.normalized_shape
            norm = modules.LayerNorm(width)
            norm.norm.load_state_dict({"weight": layer.weight, "bias": _bias(layer)})
            yield norm
            if activation:  # the library has no module for an activation alone
                yield _dense(torch.eye(width), torch.zeros(width), activation)


def _bias(layer: nn.Linear | nn.LayerNorm) -> Tensor:
    if layer.bias is None:
        return torch.zeros(len(layer.weight))
    return layer.bias


def _dense(weight: Tensor, bias: Tensor, activation: nn.Module | None = None, **options: Any) -> nn.Module:
    from sentence_transformers.sentence_transformer.modules import Dense

    outputs, inputs = weight.shape
    return Dense(
        inputs, outputs, activation_function=activation, init_weight=weight, init_bias=bias, **options
    )

"""A folder for sentence-transformers, made of that library's own modules."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor, nn

from sloth.errors import SlothError, import_extra
from sloth.files import write_json
from sloth.inference.export.heads import problem_type
from sloth.inference.export.original import Original, Written
from sloth.inference.export.to_transformers import write_backbone
from sloth.models.backbones.architecture import read_json
from sloth.models.backbones.static import StaticTable
from sloth.models.heads import PLAIN_LAYERS, CosineHead, DenseHead, Normalize
from sloth.models.store.from_sentence_transformers import POOLING_FLAGS
from sloth.runtime.layouts import Single
from sloth.runtime.rows import Texts
from sloth.runtime.spec import Pipeline

REQUIRES = "'sentence-transformers>=6'"
LASTING_KEYS = ("in_features", "out_features", "bias", "activation_function", "dimension")


def write(source: Original, folder: Path) -> Written:
    is_cross = not source.encoder.spec.is_siamese
    if is_cross and isinstance(source.layout, Single):
        raise SlothError(
            f"{source.spec.name} reads single texts. A CrossEncoder reads pairs, and a SentenceTransformer "
            "gives vectors, not predictions. Use --format onnx, or for vectors, train with model=sbert."
        )
    if is_cross and not isinstance(source.head, DenseHead):
        raise SlothError("A CrossEncoder cannot hold a head of your own class. Use --format onnx.")
    if is_cross and problem_type(source.task) is None:
        raise SlothError(f"A CrossEncoder has no head for the kind {source.spec.kind}. Use --format onnx.")
    library = import_extra("sentence_transformers", "sentence-transformers")
    from sloth.inference.export.recipes import cosine_pairs, cross_encoder, sentence_vectors

    head, pipeline = source.head, source.encoder.pipeline or Pipeline()
    with TemporaryDirectory(dir=folder) as backbone:  # their Transformer module loads only from a folder
        modules = list(_pooled_backbone(source, backbone))
        if is_cross:
            assert isinstance(head, DenseHead)
            modules += [*_layers(head.hidden), _dense(*source.output_layer(), module_output_name="scores")]
            activation = nn.Sigmoid() if source.spec.activation == "sigmoid" else nn.Identity()
            model = library.CrossEncoder(modules=modules, device="cpu", activation_fn=activation)
        else:
            modules += _layers(head.hidden) if isinstance(head, CosineHead) else []
            modules += _layers(nn.Sequential(*[Normalize()] * pipeline.normalize))
            model = library.SentenceTransformer(
                modules=modules, device="cpu", similarity_fn_name="cosine", **_prompts(pipeline)
            )
        model.save(str(folder), create_model_card=False)
    if not is_cross:
        _in_the_lasting_form(folder, source.encoder.tokenizer.max_length)
    for weights in folder.rglob("*.safetensors"):  # saved for their owner's eyes only, which a server is not
        shutil.copymode(folder / "modules.json", weights)

    if is_cross:
        holds = "Backbone and head, for `CrossEncoder`, with the calibration or scale in its last layer."
        return Written(cross_encoder, REQUIRES, holds)
    holds = "The model's sentence vectors, for `SentenceTransformer`."
    if isinstance(head, CosineHead):
        slope, intercept = source.fold(head.scale.view(1, 1), -(head.scale * head.boundary).view(1))
        about = {"slope": slope[:, 0].tolist(), "intercept": intercept.tolist()}
        holds += " A prediction is a pair's cosine, rescaled by `slope` and `intercept` from `sloth.json`."
        return Written(cosine_pairs, "sentence-transformers", holds, about=about)
    lacks = (
        "The head is not in this export: a `SentenceTransformer` gives vectors and their cosines, and this "
        "head is layers on top of the vectors. For predictions, use `--format onnx`, which holds any head."
    )

    def vectors(rows: Sequence[Texts]) -> Tensor:
        found = torch.from_numpy(source.saved.pool(source.saved.tokenizer.tokenize(rows)))
        return Normalize()(found) if pipeline.normalize else found

    return Written(sentence_vectors, "sentence-transformers", holds, lacks, vectors=vectors)


def _in_the_lasting_form(folder: Path, max_length: int) -> None:
    """As sentence-transformers 2 wrote it. Every later version reads that, and so does TEI."""
    modules = read_json(folder / "modules.json")
    for module in modules:
        name = module["type"].rpartition(".")[2]
        module["type"], file = f"sentence_transformers.models.{name}", folder / module["path"] / "config.json"
        if name == "Transformer":
            write_json(
                folder / "sentence_bert_config.json", {"max_seq_length": max_length, "do_lower_case": False}
            )
            options = folder / "tokenizer_config.json"
            write_json(options, read_json(options) | {"tokenizer_class": "PreTrainedTokenizerFast"})
        elif name == "Pooling":
            config = read_json(file)
            flags = {
                f"pooling_mode_{key}": mode == config["pooling_mode"] for key, mode in POOLING_FLAGS.items()
            }
            size = {"word_embedding_dimension": config["embedding_dimension"]}
            write_json(file, size | flags | {"pooling_mode_mean_sqrt_len_tokens": False})
        elif file.is_file():
            write_json(file, {key: value for key, value in read_json(file).items() if key in LASTING_KEYS})
    write_json(folder / "modules.json", modules)


def _prompts(pipeline: Pipeline) -> dict[str, Any]:
    """Both sides are spelt out, since `encode_query` and `encode_document` look under no other name."""
    prompts = pipeline.prompts | dict(zip(("query", "document"), pipeline.side_prompts, strict=True))
    default = next((name for name, text in prompts.items() if text == pipeline.default_prompt), None)
    return {"prompts": prompts, "default_prompt_name": default}


def _pooled_backbone(source: Original, backbone: str) -> Iterator[nn.Module]:
    from sentence_transformers.sentence_transformer.modules import Pooling, StaticEmbedding, Transformer

    if isinstance(table := source.encoder.backbone, StaticTable):
        tokenizer = source.padding_tokenizer()
        tokenizer.enable_truncation(source.encoder.tokenizer.max_length - 2)  # it adds no special tokens
        yield StaticEmbedding(tokenizer, table.words.weight.detach())
        yield from _layers(source.encoder.neck)
        return
    write_backbone(source, Path(backbone))
    yield Transformer(backbone, max_seq_length=source.encoder.tokenizer.max_length)
    pooling: Any = source.head.pooling.replace("pooler", "cls")
    yield Pooling(source.architecture.hidden_size, pooling)
    if source.head.pooling == "pooler":
        pooler = source.encoder.backbone.pooler
        yield _dense(pooler.weight, pooler.bias, nn.Tanh())
    yield from _layers(source.encoder.neck)


def _layers(hidden: nn.Sequential) -> Iterator[nn.Module]:
    from sentence_transformers.sentence_transformer import modules as theirs

    layers = [layer for layer in hidden if not isinstance(layer, nn.Dropout | nn.Identity)]
    for layer, following in zip(layers, [*layers, None][1:], strict=True):
        activation = following if isinstance(following, tuple(PLAIN_LAYERS.values())) else None
        if isinstance(layer, nn.Linear):
            yield _dense(layer.weight, _bias(layer), activation)
        elif isinstance(layer, Normalize):
            yield theirs.Normalize()
        elif isinstance(layer, nn.LayerNorm):
            (width,) = layer.normalized_shape
            norm = theirs.LayerNorm(width)
            norm.norm.load_state_dict({"weight": layer.weight, "bias": _bias(layer)})
            yield norm
            if activation:  # they have no module for an activation alone
                yield _dense(torch.eye(width), torch.zeros(width), activation)


def _bias(layer: nn.Linear | nn.LayerNorm) -> Tensor:
    return torch.zeros(len(layer.weight)) if layer.bias is None else layer.bias


def _dense(weight: Tensor, bias: Tensor, activation: nn.Module | None = None, **options: Any) -> nn.Module:
    from sentence_transformers.sentence_transformer.modules import Dense

    outputs, inputs = weight.shape
    return Dense(
        inputs, outputs, activation_function=activation, init_weight=weight, init_bias=bias, **options
    )

"""The ONNX format: the whole model with the `sloth_runtime` that runs it, and one graph where that can do."""

import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

import sloth.runtime
from sloth.errors import import_extra
from sloth.files import write_json, write_text
from sloth.inference.export import tracing
from sloth.inference.export.original import Original, Written
from sloth.inference.export.recipes import onnx_graph
from sloth.models.backbones.weights import merged_parameters
from sloth.runtime import engine, exported
from sloth.runtime.baselines import stored_arrays
from sloth.runtime.spec import PredictionSpec

GRAPH_FILE = "model.onnx"
INT8_GRAPH_FILE = "model.int8.onnx"
RUNTIME_PACKAGE = "sloth_runtime"
# All that `sloth.runtime` imports.
RUNTIME_REQUIREMENTS = [
    "mmh3",
    "numpy",
    "onnxruntime",
    "price-parser",
    "pydantic",
    "regex",
    "safetensors",
    "tokenizers",
]
REQUIRES = 'onnxruntime "tokenizers<1"'  # version 1 has none of the methods that the recipe calls


def write(source: Original, folder: Path) -> Written:
    """Write an ONNX export.

    Args:
        source: The model.
        folder: An empty folder.

    Returns:
        What the folder holds.

    Raises:
        SlothError: If a graph must be traced, and the `onnx` extra is not installed.
    """
    write_text(folder / exported.TOKENIZER_FILE, source.padding_tokenizer().to_str())
    _write_whole_model(source, folder)
    _copy_runtime(folder)
    holds = f"`{RUNTIME_PACKAGE}.load` gives the whole model, in fp32 or in int8."
    if source.dropped:
        holds = f"`{RUNTIME_PACKAGE}.load` runs this export, in fp32 or in int8."
    if not source.is_one_graph:
        holds += (
            f" There is no `{GRAPH_FILE}`, because one graph cannot hold the model's "
            f"{' or its '.join(source.beyond_encoder)}. For the encoder's graph, pass --encoder-only."
        )
        return Written(None, REQUIRES, holds, has_runtime=True)

    import_extra("onnxscript", "onnx")
    output_name = "probabilities" if source.spec.classes else "score"
    program = tracing.trace_model(source, output_name)
    _save_in_both_precisions(source, program, folder / GRAPH_FILE, folder / INT8_GRAPH_FILE)
    holds += (
        f" `{GRAPH_FILE}` is one graph of the backbone, pooling, head, and calibration or scale. "
        f"`{INT8_GRAPH_FILE}` is the same with the backbone's weights in 8 bits."
    )
    if source.model.spec.has_windows:
        holds += (
            f" These two cut a text at {source.model.tokenizer.max_length} tokens, where the whole model "
            "reads on in windows. None of the rows that the export was checked on is that long."
        )
    about = {"inputs": tracing.TOKEN_INPUTS, "output": output_name}
    return Written(onnx_graph, REQUIRES, holds, about=about, int8_graph=INT8_GRAPH_FILE, has_runtime=True)


def _copy_runtime(folder: Path) -> None:
    package = Path(sloth.runtime.__file__).parent
    for file in package.rglob("*.py"):
        copy = folder / RUNTIME_PACKAGE / file.relative_to(package)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    # The copy is never updated, so it gets the versions that it was checked with and not later ones.
    pins = [f"{name}=={version(name)}\n" for name in RUNTIME_REQUIREMENTS]
    write_text(folder / "requirements.txt", "".join(pins))


def _write_whole_model(source: Original, folder: Path) -> None:
    """Write the files that `sloth_runtime.load` reads, apart from the tokenizer."""
    task = source.spec.name
    spec = source.model.spec.replace(tasks=[source.spec])
    # The word counts serve only the check for drift, and the other fields may name this machine's paths.
    stored = spec.model_dump(mode="json", include=set(PredictionSpec.model_fields) - {"word_counts"})
    for key in ("calibration", "blends"):
        stored[key] = {name: value for name, value in stored[key].items() if name == task}

    network_settings = spec.model_dump(mode="json", include={"architecture", "head", "pooling"})
    if engine.supports(stored | network_settings):
        stored |= network_settings
        weights = _task_weights(source)
        _write_arrays(folder / exported.WEIGHTS_FILE, weights)
        _write_arrays(folder / exported.INT8_WEIGHTS_FILE, engine.quantize_weights(stored, weights))
    else:
        stored["graphs"] = _write_traced_network(source, folder)

    baselines = source.model.baselines.get(task)
    if baselines:
        _write_arrays(folder / exported.BASELINES_FILE, stored_arrays({task: baselines}))
    write_json(folder / exported.SPEC_FILE, {"format": exported.RUNTIME_FORMAT, **stored})


def _task_weights(source: Original) -> dict[str, np.ndarray]:
    """Return the network's weights, without the heads of the other tasks."""
    other_heads = [f"heads.{key}." for key, head in source.encoder.heads.items() if head is not source.head]
    return {
        name: tensor.detach().numpy()
        for name, tensor in merged_parameters(source.encoder).items()
        if not name.startswith(tuple(other_heads))
    }


def _write_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    path.write_bytes(safetensors.numpy.save(contiguous))  # `save_file` would make the file private


def _write_traced_network(source: Original, folder: Path) -> dict[str, Any]:
    """Write the graphs of a network that the runtime cannot build, and return what it must know of them."""
    import_extra("onnxscript", "onnx")
    encoder_files = folder / exported.ENCODER_FILE, folder / exported.INT8_ENCODER_FILE
    _save_in_both_precisions(source, tracing.trace_encoder(source), *encoder_files)
    tracing.trace_head(source).save(folder / exported.HEAD_FILE)
    projection = tracing.trace_projection(source)
    if projection is not None:
        projection.save(folder / exported.PROJECTION_FILE)
    return {"width": source.encoder.width, "has_projection": projection is not None}


def _save_in_both_precisions(source: Original, program: tracing.Program, fp32: Path, int8: Path) -> None:
    from sloth.inference.export.int8_graph import quantize_graph  # which needs the `onnx` extra

    program.save(fp32)
    quantize_graph(program.model, source.architecture.vocab_size)
    program.save(int8)

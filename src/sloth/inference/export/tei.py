"""Telling whether Text Embeddings Inference (TEI) would serve a sentence-transformers folder correctly.

TEI reads a Transformer, a Pooling and any Dense modules, and normalises the result if a request asks for it.
If modules.json has a module of any other type, it leaves out every Dense module, and still starts.
"""

from pathlib import Path

from sloth.models.backbones.architecture import read_json

KNOWN_MODULES = {"Transformer", "Pooling", "Dense", "Normalize"}
KNOWN_ACTIVATIONS = {"Identity", "Tanh"}


def find_obstacle(folder: Path) -> str | None:
    """Find the reason why TEI cannot serve a SentenceTransformer.

    Args:
        folder: The model, with its modules in the form that sentence-transformers 2 wrote.

    Returns:
        The reason, as the end of a sentence, or None if TEI has all the model's modules.
    """
    modules = read_json(folder / "modules.json")
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    if "StaticEmbedding" in kinds:
        return "it has no static tables"
    for kind in kinds:
        if kind not in KNOWN_MODULES:
            return f"it would skip the {kind} module and every Dense one, and serve wrong vectors"
    if "Normalize" in kinds and "Dense" in kinds[kinds.index("Normalize") :]:
        return "it would skip the Normalize module before a Dense one, and serve wrong vectors"

    for kind, module in zip(kinds, modules, strict=True):
        config_file = folder / module["path"] / "config.json"
        if kind == "Pooling" and read_json(config_file)["pooling_mode_max_tokens"]:
            return "it has no max pooling"
        if kind == "Dense":
            activation = read_json(config_file)["activation_function"].rpartition(".")[2]
            if activation not in KNOWN_ACTIVATIONS:
                return f"it refuses a Dense module with the activation {activation}"
    return None

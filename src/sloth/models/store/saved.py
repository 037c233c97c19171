"""From a `ModelSpec` to an encoder, and the folder that keeps one: JSON, safetensors and a tokenizer.

The folder holds no code, but may name a head's or a pooling's.
"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import safetensors.numpy
import safetensors.torch
import torch
from safetensors import SafetensorError

from sloth.config.own_code import code_checksum
from sloth.data.datasets.trained_on import TrainedOn
from sloth.errors import SlothError, SlothWarning
from sloth.files import damage_explained, replacing, write_json, write_text
from sloth.models.backbones.weights import Weights, load_parameters, merged_parameters
from sloth.models.encoders import Encoder, make_backbone
from sloth.models.spec import ModelSpec
from sloth.models.store.filenames import CARD, SAVED_FILES
from sloth.models.store.spec import MODEL_FORMAT, find_model, read_spec
from sloth.models.store.tokenizer_files import read_tokenizer
from sloth.models.store.unfinished import check_is_whole
from sloth.runtime.baselines import Baseline, read_baselines, stored_arrays
from sloth.runtime.calibration import UNCALIBRATED, Calibration
from sloth.runtime.tokenizer import Tokenizer

BASELINES_FILE = "baselines.safetensors"


def build(spec: ModelSpec, tokenizer: Tokenizer, checkpoint: Weights | None = None) -> Encoder:
    """With new weights, but for a backbone that `checkpoint` has under Transformers' names."""
    backbone = make_backbone(spec.architecture)
    if checkpoint is not None:  # Transformers may draw random numbers as it loads, and the heads' come after
        backbone.load(checkpoint)
    return Encoder(spec, backbone, tokenizer)


@dataclass
class SavedModel:
    folder: Path
    spec: ModelSpec
    encoder: Encoder
    reads_either: bool = False  # its tasks are one head's, for a text and for a pair; the likelier is first
    similarity: str = "cosine"  # what a checkpoint's own library compares its vectors by
    is_checkpoint: bool = False  # of another library, whose numbers it must give
    baselines: dict[str, dict[str, Baseline]] = field(default_factory=dict)  # of each task's blend, by name
    card: str = ""
    pickled_rows_checksum: str | None = None  # by which an unpickled model finds `trained_on` in the cache

    @classmethod
    def of(cls, encoder: Encoder, folder: Path, backbone: str) -> "SavedModel":
        """An encoder in memory, ready to `write` to `folder`."""
        spec = encoder.spec.replace(
            backbone=backbone,
            tasks=[task.spec for task in encoder.tasks.values()],
            calibration={},
            blends={},
            head_code=_checksum_of_classes(encoder.spec),
        )
        return cls(folder, spec, encoder)

    @classmethod
    def read(cls, path: str | Path, may_be_unfinished: bool = False) -> "SavedModel":
        """Read a whole model: its encoder, its baselines and its calibration.

        Args:
            path: A model folder, or the run folder that holds it.
            may_be_unfinished: For the run itself, which is about to blend the encoder that it has saved.

        Raises:
            SlothError: If the folder is damaged, names untrusted code, or holds only a part of a model.
        """
        folder = find_model(path)
        spec = read_spec(folder)
        if not may_be_unfinished:
            check_is_whole(folder, spec)
        for own_class in spec.own_classes.values():
            own_class.check_is_trusted(folder / "model.json")
        if spec.head_code not in (None, _checksum_of_classes(spec)):
            named = " or ".join(each.target for each in spec.own_classes.values())
            warnings.warn(f"{named} has changed since {folder} was saved with it.", SlothWarning, 1)
        tokenizer = read_tokenizer(folder, spec.max_length)
        with damage_explained(file := folder / "model.safetensors", SafetensorError):
            weights = safetensors.torch.load_file(file)
        encoder = _restored(spec, tokenizer, weights, f"The model in {folder}")
        card = (folder / CARD).read_text("utf-8", "replace") if (folder / CARD).is_file() else ""
        return cls(folder, spec, encoder, baselines=_read_baselines(folder, spec), card=card)

    def as_reloaded(self) -> Encoder:
        """The encoder that reading would give, after a `write`."""
        tokenizer = Tokenizer(self.encoder.tokenizer.backend, self.spec.max_length)
        return _restored(self.spec, tokenizer, merged_parameters(self.encoder), "The model")

    def check_folder_is_ours(self) -> None:
        """For a folder that the user named: only an earlier model of sloth's may be replaced."""
        if (self.folder / "config.json").exists():
            raise SlothError(
                f"{self.folder} holds a Hugging Face model, which saving would destroy. Choose another."
            )
        if taken := [name for name in SAVED_FILES if (self.folder / name).exists()]:
            try:
                read_spec(self.folder)
            except SlothError:
                raise SlothError(
                    f"{self.folder} has a {taken[0]} that is not sloth's. Choose another."
                ) from None

    @cached_property
    def trained_on(self) -> TrainedOn:
        """The rows that the model trained on, or none if their record is not on this machine."""
        if self.pickled_rows_checksum:
            return TrainedOn.from_cache(self.pickled_rows_checksum) or TrainedOn.read(self.folder)
        return TrainedOn.read(self.folder)

    def __getstate__(self) -> dict[str, object]:
        """Pickle a checksum in place of the record of trained rows, because pickles are shared."""
        state = dict(vars(self))
        if "trained_on" in state:
            state["pickled_rows_checksum"] = state.pop("trained_on").to_cache()
        return state

    def write(self) -> None:
        """Each file is replaced atomically and the spec comes last, so a kill leaves a model that loads."""
        is_ours = (self.folder / "model.json").exists()  # and so is its README
        weights = {name: each.cpu().contiguous() for name, each in merged_parameters(self.encoder).items()}
        with replacing(self.folder / "model.safetensors") as partial:
            _stream_weights(weights, partial)
        write_text(self.folder / "tokenizer.json", self.encoder.tokenizer.backend.to_str())
        if self.card and (is_ours or not (self.folder / CARD).exists()):
            write_text(self.folder / CARD, self.card)
        self.write_spec()

    def write_spec(self) -> None:
        """Write model.json, with the baselines that it names and the checksum of the trained rows."""
        self.trained_on.write(self.folder)
        _write_baselines(self.folder, self.baselines)
        write_json(self.folder / "model.json", {"format": MODEL_FORMAT, **self.spec.model_dump(mode="json")})

    def calibration(self, task: str) -> Calibration:
        return self.spec.calibration.get(task, UNCALIBRATED)


def _checksum_of_classes(spec: ModelSpec) -> str | None:
    return " ".join(filter(None, (code_checksum(*each) for each in spec.own_classes.items()))) or None


def _restored(spec: ModelSpec, tokenizer: Tokenizer, weights: Weights, owner: str) -> Encoder:
    with torch.random.fork_rng([]):  # new layers draw weights, which must not use up the caller's stream
        encoder = build(spec, tokenizer)
    load_parameters(encoder, weights, owner)
    return encoder.eval()


def _stream_weights(weights: Weights, path: Path) -> None:
    """Straight to the file: as bytes they would take twice their size, and set a run's peak memory."""
    path.touch()
    usual_mode = path.stat().st_mode  # safetensors makes its files private
    try:
        safetensors.torch.save_file(weights, path)
    except SafetensorError as error:
        raise OSError(str(error)) from error
    path.chmod(usual_mode)


def _write_baselines(folder: Path, by_task: Mapping[str, Mapping[str, Baseline]]) -> None:
    arrays = stored_arrays(by_task)
    if arrays:
        with replacing(folder / BASELINES_FILE) as partial:
            partial.write_bytes(safetensors.numpy.save(arrays))


def _read_baselines(folder: Path, spec: ModelSpec) -> dict[str, dict[str, Baseline]]:
    blended = [task for task in spec.tasks if task.name in spec.blends and spec.blends[task.name].baselines]
    if not blended:
        return {}
    with damage_explained(folder / BASELINES_FILE, SafetensorError, LookupError):
        arrays = safetensors.numpy.load_file(folder / BASELINES_FILE)
        return {task.name: read_baselines(arrays, task, spec.blends[task.name].baselines) for task in blended}

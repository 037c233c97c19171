"""A whole model, and the folder that keeps it: JSON, safetensors and a tokenizer.

The folder holds no code, but may name the class of a head or a pooling. Reading and running a model that the
runtime supports needs no torch, so this module imports torch only inside the functions that do.
"""

import copy
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from sloth.config.own_code import code_checksum
from sloth.console import with_progress
from sloth.data.splits.trained_on import TrainedOn
from sloth.errors import SlothError, SlothWarning
from sloth.files import damage_explained, replacing, write_json, write_text
from sloth.models.sharing import SharedNetwork, checksum_of, is_sharing
from sloth.models.spec import ModelSpec
from sloth.models.store.filenames import CARD, SAVED_FILES
from sloth.models.store.spec import MODEL_FORMAT, find_model, read_spec
from sloth.models.store.tokenizer_files import read_tokenizer
from sloth.models.store.unfinished import check_is_whole
from sloth.runtime.baselines import Baseline, read_baselines, stored_arrays
from sloth.runtime.engine import make_network, read_weights
from sloth.runtime.engine.static import STATIC
from sloth.runtime.network import Network
from sloth.runtime.predictor import Predictor
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec
from sloth.runtime.tokenizer import Tokenizer

if TYPE_CHECKING:
    from sloth.models.backbones.weights import Weights
    from sloth.models.encoders import Encoder
    from sloth.models.tasks import Task

Precision = Literal["fp32", "bf16", "int8"]
Arrays = dict[str, np.ndarray]

WEIGHTS_FILE = "model.safetensors"
BASELINES_FILE = "baselines.safetensors"
MINILM_WORK = 10**6  # about its layers times its squared width


class SavedModel(Predictor):
    """A model as its folder stores it: the network, the tokenizer, the baselines and the calibration.

    `load` opens one, and `of` makes one from a trained encoder.

    On a CPU, a BERT or a static table that is read from its folder runs without torch. Any other model runs
    on its torch `encoder`.

    Attributes:
        folder: Where it was read from, or is to be written.
        device: Where its network runs.
        precision: What its network computes in.
        card: The text of its README.
        is_checkpoint: Whether it is another library's model, whose numbers it must give.
        reads_either: Whether its tasks are one head's, for a text and for a pair. The likelier is first.
        similarity: What a checkpoint's own library compares its vectors by.
    """

    spec: ModelSpec

    def __init__(
        self,
        folder: Path,
        spec: ModelSpec,
        tokenizer: Tokenizer,
        network: Network,
        device: str = "cpu",
        precision: Precision = "fp32",
    ) -> None:
        super().__init__(spec, tokenizer, network)
        self.folder = folder
        self.device = device
        self.precision = precision
        self.card = ""
        self.is_checkpoint = False
        self.reads_either = False
        self.similarity = "cosine"
        # The network runs on the weights if there are any, and otherwise on the encoder.
        self._weights: Arrays | None = None
        self._encoder: Encoder | None = None
        self._pickled_rows_checksum: str | None = None

    @classmethod
    def from_encoder(
        cls,
        encoder: "Encoder",
        folder: Path,
        spec: ModelSpec,
        precision: Precision = "fp32",
        similarity: str = "cosine",
    ) -> Self:
        """Make a model that runs on a torch encoder, which must be on its device and in evaluation mode."""
        from sloth.models.torch_network import TorchNetwork

        network = TorchNetwork(encoder, precision, similarity)
        model = cls(folder, spec, encoder.tokenizer, network, str(encoder.device), precision)
        model.similarity = similarity
        model._encoder = encoder
        return model

    @classmethod
    def from_weights(
        cls,
        weights: Arrays,
        folder: Path,
        spec: ModelSpec,
        tokenizer: Tokenizer,
        device: str = "cpu",
        precision: Precision = "fp32",
    ) -> Self:
        """Make a model from arrays under an encoder's state-dict names. It avoids torch if it can."""
        network = None
        if device == "cpu" and precision != "bf16":
            network = _network_without_torch(spec, weights, precision, folder)
        if network is None:
            encoder = _restore_encoder(spec, tokenizer, weights, f"The model in {folder}")
            return cls.from_encoder(encoder.to(device), folder, spec, precision)
        model = cls(folder, spec, tokenizer, network, device, precision)
        model._weights = weights
        return model

    @classmethod
    def of(cls, encoder: "Encoder", folder: Path, backbone: str) -> Self:
        """Make an uncalibrated model from an encoder in training, ready to `write` to a folder.

        Args:
            encoder: The network.
            folder: Where to write it.
            backbone: The name of the checkpoint that training started from.
        """
        spec = encoder.spec.replace(
            backbone=backbone,
            tasks=[task.spec for task in encoder.tasks.values()],
            calibration={},
            blends={},
            head_code=_checksum_of_classes(encoder.spec),
        )
        return cls.from_encoder(encoder, folder, spec)

    @classmethod
    def load(
        cls,
        path: str | Path,
        device: str = "cpu",
        precision: Precision = "fp32",
        may_be_unfinished: bool = False,
    ) -> Self:
        """Read a whole model: its encoder, its baselines and its calibration.

        Args:
            path: A model folder, or the run folder that holds it.
            device: Where to run it.
            precision: What to compute in.
            may_be_unfinished: For the run itself, which is about to blend the encoder that it has saved.

        Raises:
            SlothError: If the folder is damaged, names untrusted code, or holds only a part of a model.
        """
        folder = find_model(path)
        spec = read_spec(folder)
        if not may_be_unfinished:
            check_is_whole(folder, spec)
        _check_own_classes(folder, spec)
        tokenizer = read_tokenizer(folder, spec.max_length)
        with damage_explained(folder / WEIGHTS_FILE, SafetensorError, TypeError):
            weights = read_weights(folder / WEIGHTS_FILE)

        model = cls.from_weights(weights, folder, spec, tokenizer, device, precision)
        model.baselines = _read_baselines(folder, spec)
        if (folder / CARD).is_file():
            model.card = (folder / CARD).read_text(encoding="utf-8", errors="replace")
        return model

    # The torch side

    @property
    def encoder(self) -> "Encoder":
        """The network as torch modules, to train on from, export or look inside.

        A model that runs without torch builds them on first use. They are then a copy of its weights, and
        changing them does not change its answers.
        """
        if self._encoder is None:
            assert self._weights is not None
            owner = f"The model in {self.folder}"
            self._encoder = _restore_encoder(self.spec, self.tokenizer, self._weights, owner)
        return self._encoder

    @property
    def tasks(self) -> Mapping[str, "Task"]:
        """The losses and metrics of each task, by name. They are the encoder's own, once it is built."""
        if self._encoder is not None:
            return self._encoder.tasks

        from sloth.models.tasks import make_task

        return {spec.name: make_task(spec) for spec in self.spec.tasks}

    def replace_task(self, spec: TaskSpec) -> None:
        """Describe the task of this name anew, as when its classes are renamed. Its head stays as it is."""
        from sloth.models.tasks import make_task

        self.spec.tasks = [spec if task.name == spec.name else task for task in self.spec.tasks]
        if self._encoder is not None:
            self._encoder.tasks[spec.name] = make_task(spec)

    def as_reloaded(self) -> "Encoder":
        """Build a copy of the encoder as it would be after saving and loading, with adapters merged."""
        from sloth.models.backbones.weights import merged_parameters

        tokenizer = Tokenizer(self.tokenizer.backend, self.spec.max_length)
        return _restore_encoder(self.spec, tokenizer, merged_parameters(self.encoder), "The model")

    def share_vectors(self) -> None:
        """In a sweep, share pooled vectors with the jobs whose model differs from this only in its heads."""
        spec = self.spec
        is_static = spec.architecture.model_type == STATIC  # its vectors cost less than reading them would
        if not is_sharing() or is_static or spec.pooling:
            return

        weights = self._weights
        if weights is None:
            weights = {name: tensor.cpu().numpy() for name, tensor in self.encoder.state_dict().items()}
        # A pooler that no head reads is drawn from the seed, if the checkpoint has none.
        unread = ("heads.",) if spec.head.pooling == "pooler" else ("heads.", "backbone.pooler.")
        arrays = [weights[name] for name in sorted(weights) if not name.startswith(unread)]
        settings = [spec.architecture, spec.head.pooling, spec.pipeline, self.device, self.precision]
        identity = checksum_of([repr(settings), type(self.network).__name__, *arrays])
        self.network = SharedNetwork(self.network, identity)

    # Progress

    @property
    def cost_per_token(self) -> int:
        if self.device != "cpu":
            return 1
        architecture = self.spec.architecture
        return max(architecture.num_hidden_layers * architecture.hidden_size**2 // MINILM_WORK, 1)

    def _chunks_with_progress(self, rows: Sequence[Texts]) -> Iterator[list[Texts]]:
        return with_progress(self.chunks(rows), len(rows), "Scored")

    # The folder

    @cached_property
    def trained_on(self) -> TrainedOn:
        """The rows that the model trained on, or none if their record is not on this machine."""
        if self._pickled_rows_checksum:
            return TrainedOn.from_cache(self._pickled_rows_checksum) or TrainedOn.read(self.folder)
        return TrainedOn.read(self.folder)

    def write(self) -> None:
        """Write the model to its folder, replacing each file atomically and model.json last."""
        from sloth.models.backbones.weights import merged_parameters

        is_ours = (self.folder / "model.json").exists()  # and so is its README
        with replacing(self.folder / WEIGHTS_FILE) as partial:
            _stream_weights(merged_parameters(self.encoder), partial)
        write_text(self.folder / "tokenizer.json", self.tokenizer.backend.to_str())
        if self.card and (is_ours or not (self.folder / CARD).exists()):
            write_text(self.folder / CARD, self.card)
        self.write_spec()

    def write_spec(self) -> None:
        """Write model.json, with the baselines that it names and the checksum of the trained rows."""
        self.trained_on.write(self.folder)
        _write_baselines(self.folder, self.baselines)
        write_json(self.folder / "model.json", {"format": MODEL_FORMAT, **self.spec.model_dump(mode="json")})

    def write_copy(self, folder: Path) -> None:
        """Write the model to a folder that the user named.

        Raises:
            SlothError: If that would replace anything but an earlier model of sloth's.
        """
        check_folder_is_ours(folder)
        duplicate = copy.copy(self)
        duplicate.folder = folder
        duplicate.trained_on = self.trained_on
        duplicate.write()

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle, with one copy of the weights.

        Pickles are shared, so they hold no cache and no record of the train rows.
        """
        state = {key: value for key, value in vars(self).items() if key not in ("network", "_cache")}
        if self._weights is not None:
            state["_encoder"] = None
        if "trained_on" in state:
            state["_pickled_rows_checksum"] = state.pop("trained_on").to_cache()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["_weights"] is None:
            from sloth.models.torch_network import TorchNetwork

            network: Any = TorchNetwork(state["_encoder"], state["precision"], state["similarity"])
        else:
            network = _network_without_torch(
                state["spec"], state["_weights"], state["precision"], state["folder"]
            )
        Predictor.__init__(self, state["spec"], state["tokenizer"], network)
        vars(self).update(state)

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate


def _network_without_torch(
    spec: ModelSpec, weights: Arrays, precision: Precision, folder: Path
) -> Network | None:
    return make_network(spec.network_settings(), weights, precision == "int8", f"The model in {folder}")


def _restore_encoder(
    spec: ModelSpec, tokenizer: Tokenizer, weights: "Arrays | Weights", owner: str
) -> "Encoder":
    import torch

    from sloth.models.backbones.weights import load_parameters
    from sloth.models.encoders import build

    with torch.random.fork_rng([]):  # new layers draw weights, which must not use up the caller's stream
        encoder = build(spec, tokenizer)
    load_parameters(encoder, {name: torch.as_tensor(array) for name, array in weights.items()}, owner)
    return encoder.eval()


def _check_own_classes(folder: Path, spec: ModelSpec) -> None:
    """Refuse a class of the user's that is not trusted, and warn if its source has changed."""
    for own_class in spec.own_classes.values():
        own_class.check_is_trusted(folder / "model.json")
    if spec.head_code not in (None, _checksum_of_classes(spec)):
        names = " or ".join(own_class.target for own_class in spec.own_classes.values())
        warnings.warn(f"{names} has changed since {folder} was saved with it.", SlothWarning, stacklevel=1)


def _checksum_of_classes(spec: ModelSpec) -> str | None:
    checksums = [code_checksum(key, own_class) for key, own_class in spec.own_classes.items()]
    return " ".join(filter(None, checksums)) or None


def check_folder_is_ours(folder: Path) -> None:
    """Raise `SlothError` if saving in a folder would replace anything but an earlier model of sloth's."""
    if (folder / "config.json").exists():
        raise SlothError(f"{folder} holds a Hugging Face model, which saving would destroy. Choose another.")
    taken = [name for name in SAVED_FILES if (folder / name).exists()]
    if taken:
        try:
            read_spec(folder)
        except SlothError:
            raise SlothError(f"{folder} has a {taken[0]} that is not sloth's. Choose another.") from None


def _stream_weights(weights: "Weights", path: Path) -> None:
    """Write tensors straight to a file. As bytes in memory, they would set a run's peak."""
    from safetensors.torch import save_file

    path.touch()
    usual_mode = path.stat().st_mode  # safetensors makes its files private
    try:
        save_file({name: tensor.cpu().contiguous() for name, tensor in weights.items()}, path)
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

"""Running one saved model over many rows, on a device and in a precision."""

import os
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sloth.config.settings import LongTexts
from sloth.console import log, with_progress
from sloth.data.batch import to_device
from sloth.errors import SlothError, flag
from sloth.inference.onnx_engine.bert_engine import BertEngine
from sloth.models.backbones.bert import MinBert
from sloth.models.backbones.static import StaticTable
from sloth.models.devices import has_fast_bf16
from sloth.models.encoders import Encoder
from sloth.models.heads import CosineHead
from sloth.models.pooling import reduce_sequences
from sloth.models.similarity import compare_pairs
from sloth.models.store.opening import open_model
from sloth.models.store.saved import SavedModel
from sloth.models.threads import on_a_core_each, thread_count, within_quota
from sloth.runtime.calibration import ENCODER
from sloth.runtime.layouts import Layout
from sloth.runtime.legibility import UNREADABLE, lost_shares
from sloth.runtime.rows import RowWithFeatures, Texts, cells_of
from sloth.runtime.task_spec import TaskSpec
from sloth.runtime.tokenizer import TokenRow, characters_in, in_chunks

Precision = Literal["fp32", "bf16", "int8"]

# Tokens in a batch: few enough on a CPU to stay in its cache, and enough to fill a GPU.
CPU_TOKENS, GPU_TOKENS = 1024, 16384
CACHED_VECTORS = 20_000


class Reading(NamedTuple):
    outputs: Tensor
    truncated: list[bool]

    def take(self, rows: Sequence[int]) -> "Reading":
        return Reading(self.outputs[list(rows)], [self.truncated[row] for row in rows])


def by_length(encoder: Encoder, rows: Sequence[TokenRow]) -> Iterator[list[int]]:
    """Places in `rows`, in batches of similar rows and about equal work."""
    budget = CPU_TOKENS if encoder.device.type == "cpu" else GPU_TOKENS
    most = None if encoder.has_windows else 2 * encoder.tokenizer.max_length
    lengths = np.array(list(map(encoder.tokenizer.length, rows))).clip(0, most)
    order = np.argsort(-lengths, kind="stable")
    starts = np.flatnonzero(np.diff(lengths[order].cumsum() // budget)) + 1
    return (batch.tolist() for batch in np.split(order, starts) if len(batch))


@torch.no_grad()
@within_quota()
def pooled_vectors(encoder: Encoder, task: str, sequences: Sequence[TokenRow], threads: int = 1) -> Tensor:
    """[sequences, hidden], on the host. They stay on the device until the end, so no batch waits for it."""
    vectors = torch.empty(len(sequences), encoder.width, device=encoder.device)

    device, batches = encoder.device.type, list(by_length(encoder, sequences))

    @torch.inference_mode(torch.is_inference_mode_enabled())
    @torch.no_grad()
    @torch.autocast(device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device))
    def run(places: list[int]) -> None:
        batch = encoder.pack(task, [sequences[place] for place in places])
        vectors[to_device(torch.tensor(places), encoder.device)] = encoder.pool(batch.to(encoder.device))

    if threads > 1 and len(batches) > 1:
        on_a_core_each(run, batches, threads)
    else:
        list(map(run, batches))
    return vectors.cpu()


class Predictor:
    """Its encoder's weights must not change once it has answered."""

    def __init__(self, saved: SavedModel, precision: Precision = "fp32") -> None:
        self.saved, self.encoder, self.precision = saved, saved.encoder, precision
        self._cache: OrderedDict[tuple[bytes, ...], np.ndarray] = OrderedDict()
        self._cache_lock = threading.Lock()
        self._engine, backbone = _prepare(self.encoder, precision), self.encoder.backbone
        work = len(backbone.layers_from_the_top()) * backbone.width**2  # MiniLM's is about a million
        self.slowness = max(work // 10**6, 1) if self.encoder.device.type == "cpu" else 1

    @classmethod
    def open(
        cls,
        path: str | Path,
        device: torch.device,
        precision: Precision,
        specs: Sequence[TaskSpec] = (),
        long_texts: LongTexts = "auto",
    ) -> Self:
        """A checkpoint has no tasks of its own names, so it takes those of `specs` that it can answer."""
        require_answers(saved := open_model(path, specs))
        saved.encoder.to(device)
        if long_texts != "auto":
            saved.spec.long_texts = saved.encoder.spec.long_texts = long_texts
        return cls(saved, precision)

    def __reduce__(self) -> tuple[type["Predictor"], tuple[SavedModel, Precision]]:
        return Predictor, (self.saved, self.precision)  # a copy gets a cache and a lock of its own

    def expect_few_rows(self) -> None:
        """Then building a graph would take longer than it saves."""
        if self.precision == "fp32":
            self._engine = None

    def forget(self) -> None:
        self.encoder.tokenizer.forget()
        with self._cache_lock:
            self._cache.clear()

    def with_other_heads(self, saved: SavedModel) -> "Predictor":
        twin = Predictor(saved, self.precision)
        twin._engine = self._engine
        return twin

    def chunks(self, texts: Iterable[Texts]) -> Iterator[list[Texts]]:
        """Smaller for a slow model, so that there is progress to show."""
        return in_chunks(texts, lambda row: self.slowness * characters_in(row))

    def read(self, task: str, texts: Sequence[Texts], in_windows: bool | None = None) -> Reading:
        layout, truncated = self.encoder.layouts[task], list[bool]()
        outputs = torch.empty(0, self.encoder.tasks[task].size)
        for chunk in with_progress(self.chunks(texts), len(texts), "Scored"):
            rows = layout.tokenize(self.without_placeholders(task, chunk))
            own = self.answer(task, self.pool(self.sequences(task, rows), in_windows=in_windows), chunk)
            outputs = outputs if truncated else own.new_empty(len(texts), own.shape[1])
            outputs[len(truncated) : len(truncated) + len(own)] = own
            truncated += self.is_truncated(layout.sequences(rows)).reshape(len(rows), -1).max(1).tolist()
        return Reading(outputs, truncated)

    def vectors(self, layout: Layout, texts: Sequence[Texts]) -> Tensor:
        """[sequences, hidden] of these rows."""
        return torch.cat([self.pool(layout.sequences(layout.tokenize(each))) for each in self.chunks(texts)])

    def is_truncated(self, sequences: Sequence[TokenRow], in_windows: bool | None = None) -> np.ndarray:
        """Whether each has tokens that `pool` does not read."""
        if self.encoder.tokenizer.all_fit(sequences):
            return np.zeros(len(sequences), bool)
        in_windows = self.encoder.has_windows if in_windows is None else in_windows
        return np.array([self.encoder.tokenizer.loses_text(each, in_windows) for each in sequences], bool)

    def are_unreadable(self, task: str, texts: Sequence[Texts]) -> np.ndarray:
        """Find the rows that the model can only guess.

        Args:
            task: The task's name.
            texts: The rows.

        Returns:
            For each row, whether it has a text that is nonsense to the model. Beside categories or numbers,
            only a text in an unknown script counts, since any other is a placeholder.
        """
        spec = self.encoder.tasks[task].spec
        is_nonsense = self._are_nonsense(spec, texts)
        is_placeholder = self._are_placeholders(spec, texts, is_nonsense)
        return np.asarray((is_nonsense & ~is_placeholder).any(axis=1))

    def without_placeholders(self, task: str, texts: Sequence[Texts]) -> Sequence[Texts]:
        """Empty each text such as `-` or `INV-20931`, so that the row's other columns decide its answer.

        Args:
            task: The task's name.
            texts: The rows.

        Returns:
            The rows as the encoder is to read them.
        """
        spec = self.encoder.tasks[task].spec
        if not (spec.table_fields and self.saved.spec.lexicon):
            return texts
        is_placeholder = self._are_placeholders(spec, texts, self._are_nonsense(spec, texts))
        rows = list(texts)
        for index, side in np.argwhere(is_placeholder).tolist():
            sides = list(rows[index])
            sides[side] = ""
            cells = cells_of(rows[index])
            if side == 0:  # the text fields are a part of the first text
                cells = {name: cell for name, cell in cells.items() if name not in spec.text_fields}
            rows[index] = RowWithFeatures.of(sides, cells)
        return rows

    def _are_nonsense(self, spec: TaskSpec, rows: Sequence[Texts]) -> np.ndarray:
        """Return a flag for each text, [rows, texts in a row]."""
        if spec.text_fields:
            rows = [spec.full_texts(row) for row in rows]
        texts = list(chain.from_iterable(rows))
        lexicon = self.saved.spec.lexicon
        if lexicon:
            is_nonsense = lexicon.are_nonsense(texts, self.encoder.tokenizer)
        else:
            is_nonsense = lost_shares(texts, self.encoder.tokenizer) > UNREADABLE
        return is_nonsense.reshape(len(rows), len(spec.text_columns))

    def _are_placeholders(self, spec: TaskSpec, rows: Sequence[Texts], is_nonsense: np.ndarray) -> np.ndarray:
        """Flag the nonsense that stands beside filled cells, unless it is words in an unknown script."""
        places = [(index, side) for index, side in np.argwhere(is_nonsense) if spec.has_cells(rows[index])]
        texts = [spec.full_texts(rows[index])[side] for index, side in places]
        is_placeholder = np.zeros_like(is_nonsense)
        for place, lost_share in zip(places, lost_shares(texts, self.encoder.tokenizer), strict=True):
            is_placeholder[place] = lost_share <= UNREADABLE
        return is_placeholder

    def sequences(self, task: str, rows: Sequence[TokenRow]) -> list[TokenRow]:
        layout = self.encoder.layouts[task]
        return layout.sequences(layout.orders(rows))

    @torch.inference_mode()
    @within_quota()
    def answer(self, task: str, vectors: Tensor, texts: Sequence[Texts]) -> Tensor:
        """The model's outputs for these rows, from the vectors of their `sequences`."""
        if self.saved.similarity != "cosine" and isinstance(head := self.encoder.head(task), CosineHead):
            return head.scale.item() * (compare_pairs(self.saved.similarity, vectors) - head.boundary.item())
        outputs = self.encoder.apply_head(task, vectors.to(self.encoder.device))
        outputs = self.encoder.layouts[task].mean_over_orders(outputs).cpu()
        if not (baselines := self.saved.baselines.get(task)):
            return outputs
        parts = {name: torch.from_numpy(each.outputs(texts)) for name, each in baselines.items()}
        has_cells = torch.tensor([self.encoder.tasks[task].spec.has_cells(row) for row in texts])
        return self.saved.spec.blends[task].mix(parts | {ENCODER: outputs}, has_cells)

    @torch.inference_mode()
    @within_quota()
    def pool(
        self, sequences: Sequence[TokenRow], remember: bool = True, in_windows: bool | None = None
    ) -> Tensor:
        """The pooled vector of each sequence. A long one is read as the model's `long_texts` says."""
        tokenizer = self.encoder.tokenizer
        if tokenizer.all_fit(sequences):
            return self._pool_short(sequences, remember)
        if not (self.encoder.has_windows if in_windows is None else in_windows):
            return self._pool_short(list(map(tokenizer.cut, sequences)), remember)
        windows, starts = tokenizer.windows(sequences)
        return mean_of_windows(self._pool_short(windows, remember), starts)

    def _pool_short(self, sequences: Sequence[TokenRow], remember: bool) -> Tensor:
        """One that was met lately is not encoded again."""
        encoder = self.encoder
        table = encoder.backbone
        if isinstance(table, StaticTable) and sequences and not (encoder.pooling or table.has_adapters):
            return encoder.neck(table.sums(sequences)).cpu()  # faster than looking them up
        keys = [tuple(text.tobytes() for text in sequence) for sequence in sequences]
        with self._cache_lock:
            known = {key: self._cache.pop(key) for key in keys if key in self._cache}
        new = {key: sequence for key, sequence in zip(keys, sequences, strict=True) if key not in known}
        vectors = self._encode(list(new.values())).numpy() if new else ()
        known.update(zip(new, map(np.copy, vectors), strict=True))  # a view would keep all of them alive
        with self._cache_lock:
            self._cache.update(known if remember else {})
            while len(self._cache) > CACHED_VECTORS:
                self._cache.popitem(last=False)
        return torch.from_numpy(np.array([known[key] for key in keys]))

    def _encode(self, sequences: list[TokenRow]) -> Tensor:
        encoder, task = self.encoder, next(iter(self.encoder.tasks))  # every head pools alike
        if self._engine and (self.precision == "int8" or not torch.is_autocast_enabled("cpu")):
            joined = list(map(encoder.tokenizer.join, sequences))
            return encoder.neck(torch.from_numpy(self._engine.pool(joined)))
        if self.precision == "int8":
            return pooled_vectors(encoder, task, sequences, thread_count())
        if self.precision == "bf16":
            with torch.autocast(encoder.device.type, torch.bfloat16):
                # Whole batches keep a CPU's cores a fifth busier, if there are enough for all.
                is_much = sum(map(encoder.tokenizer.length, sequences)) > 4 * CPU_TOKENS * thread_count()
                threads = thread_count() if is_much and encoder.device.type == "cpu" else 1
                return pooled_vectors(encoder, task, sequences, threads)
        return pooled_vectors(encoder, task, sequences)


def mean_of_windows(vectors: Tensor, starts: np.ndarray) -> Tensor:
    if len(vectors) < len(starts):  # none was split
        return vectors
    return reduce_sequences(vectors, "mean", torch.from_numpy(starts))


def _prepare(encoder: Encoder, precision: Precision) -> BertEngine | None:
    """minBERT on a CPU runs as a graph. Any other runs in torch, with its matrices in this precision."""
    backbone = encoder.backbone
    if precision == "bf16":
        for name in backbone.linear_layers():
            backbone.get_submodule(name).bfloat16()  # or autocast would round them again for each batch
    elif (
        isinstance(backbone, MinBert)
        and encoder.device.type == "cpu"
        and not (backbone.has_adapters or encoder.pooling)
    ):
        return BertEngine(backbone, encoder.head_settings.pooling, precision == "int8")
    elif precision == "int8":
        from sloth.inference.onnx_engine.int8_linear import quantize

        quantize(backbone)
    return None


def require_answers(saved: SavedModel) -> None:
    if any(task.reads_tokens for task in saved.encoder.tasks.values()):
        raise SlothError(
            f"{saved.folder} is only pre-trained, so it has no answers. Train on with it as init_from."
        )


def choose_device(name: str | None, int8: bool) -> torch.device:
    if name is None:
        if int8 or not torch.cuda.is_available():
            return torch.device("cpu")
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    try:
        device = torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise SlothError(f"The device {name} cannot be used here ({error}). Try cpu.") from error
    if int8 and device.type != "cpu":
        raise SlothError("int8 prediction runs on the CPU only. Leave the device out.")
    return device


def choose_precision(device: torch.device, int8: bool, bf16: bool) -> Precision:
    if int8 and bf16:
        raise SlothError(f"Choose {flag('int8', True)} or {flag('bf16', True)}, not both.")
    if bf16 and not has_fast_bf16(device.type):
        log.info("This device has no bf16 arithmetic, so bf16 would be slower. Predicting in fp32.")
        return "fp32"
    return "int8" if int8 else "bf16" if bf16 else "fp32"

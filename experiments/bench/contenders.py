"""Each contender does one workload and returns its seconds: tokenising included, loading and saving not.

All read the first token through BERT's pooler (SBERT and ModernBERT: the mean), use fused AdamW, clip
at 1 and keep dropout on. Arithmetic is bf16 on a GPU, and on a CPU fp32 unless the workload says.
Anything else is the library's default.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from runtimes import Peer
from workloads import MODERNBERT, Workload

import sloth
from sloth.data.examples import Examples
from sloth.runtime.rows import Texts
from sloth.training.process import reuse_freed_memory

LR = 3e-5


@dataclass
class Trial:
    workload: Workload
    examples: Examples
    backbone: str
    device: str
    scratch: Path
    shared: Path  # among all trials

    def timed_rows(self, answer: Callable[[list[Texts]], Any]) -> float:
        """After a warm-up of the same kind, on other rows."""
        rows = self.examples.texts
        if self.workload.model == "sbert":  # distinct, since sloth would encode a repeated text once
            rows = [(text,) for text in dict.fromkeys(text for row in rows for text in row)]

        def work(rows: list[Texts]) -> None:
            for part in ([row] for row in rows) if self.workload.one_at_a_time else [rows]:
                answer(part)

        work([tuple(f"{text} again" for text in row) for row in rows[:32]])
        return self.timed(lambda: work(rows))

    @property
    def columns(self) -> dict[str, list]:
        texts = {
            f"text{side}": list(each) for side, each in enumerate(zip(*self.examples.texts, strict=True))
        }
        return texts | {"label": self.examples.labels or []}

    @property
    def is_regression(self) -> bool:
        return self.workload.dataset == "sts"

    @property
    def is_bf16(self) -> bool:
        return self.device == "cuda" or self.workload.bf16

    def timed(self, work: Callable[[], Any]) -> float:
        started = time.perf_counter()
        work()
        if self.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - started

    def arguments(self) -> dict[str, Any]:
        return {
            "output_dir": str(self.scratch),
            "per_device_train_batch_size": self.workload.batch_size,
            "num_train_epochs": self.workload.epochs,
            "learning_rate": LR,
            "bf16": self.is_bf16,
            "use_cpu": self.device == "cpu",
            "save_strategy": "no",
            "report_to": "none",
            "disable_tqdm": True,
        }


def _fit(trial: Trial, rows: int | None = None, **keys: Any) -> Path:
    table = [dict(zip(trial.columns, row, strict=True)) for row in zip(*trial.columns.values(), strict=True)]
    keys |= {
        "backbone.name": trial.backbone,
        "model": trial.workload.model,
        "head.pooling": "pooler"
        if trial.workload.model == "cross" and trial.backbone != MODERNBERT
        else "mean",
        "max_length": 512,
        "batch_size": trial.workload.batch_size,
        "optim.lr": LR,
        "trainer.max_epochs": trial.workload.epochs,
        "trainer.accelerator": trial.device,
        "trainer.precision": "bf16-mixed" if trial.is_bf16 else "32-true",
        "trainer.enable_checkpointing": False,
        "wandb.mode": "disabled",
    }
    reuse_freed_memory()  # as `sloth train` does
    sloth.fit(table[:rows], table[:32], output_dir=trial.scratch / "run", **keys)
    return trial.scratch / "run"


def sloth_train(trial: Trial, reg: str = "none") -> float:
    from sloth.reports.runs.reading import Run

    return Run.read(_fit(trial, reg=reg)).metrics["train_seconds"]


def sloth_siar_train(trial: Trial) -> float:
    return sloth_train(trial, reg="siar")


def sloth_smart_fast_train(trial: Trial) -> float:
    return sloth_train(trial, reg="smart_fast")


def sloth_predict(trial: Trial, int8: bool = False) -> float:
    from sloth.config.settings import HeadSettings
    from sloth.data.datasets.catalog import SOURCES
    from sloth.models.store.checkpoint_encoder import Pretrained
    from sloth.models.store.hub import locate
    from sloth.models.store.pretrained import read_pretrained
    from sloth.models.store.saved import SavedModel

    keys: dict[str, Any] = {"device": trial.device, "int8": int8, "bf16": trial.is_bf16}
    if trial.workload.model == "sbert":
        embedder = sloth.load(trial.backbone, **keys)
        return trial.timed_rows(lambda rows: embedder.encode([text for (text,) in rows]))

    # Like the peer's, the backbone under a new head: training it here would spoil the memory figure.
    head = HeadSettings(layers=0, width=None, dropout=0.1, layernorm=False, pooling="pooler", pair="auto")
    bare = read_pretrained(locate(trial.backbone)).bare()
    encoder = Pretrained(
        bare.replace(model="cross", tasks=[SOURCES["sts"].task], head=head, max_length=512)
    ).encoder()
    SavedModel.of(encoder, trial.scratch, trial.backbone).write()
    del encoder

    return trial.timed_rows(sloth.load(trial.scratch, **keys).predict)


def sloth_int8_predict(trial: Trial) -> float:
    return sloth_predict(trial, int8=True)


def transformers_train(trial: Trial, sampling: str = "random", loss: Callable | None = None) -> float:
    import transformers

    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        trial.backbone, num_labels=1 if trial.is_regression else 2
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(trial.backbone, model_max_length=512)
    arguments = transformers.TrainingArguments(**trial.arguments(), train_sampling_strategy=sampling)
    trainer_class = type("Trainer", (transformers.Trainer,), {"compute_loss": loss} if loss else {})

    def work() -> None:
        *texts, labels = trial.columns.values()
        encoded = {**tokenizer(*texts, truncation=True), "labels": labels}
        rows = [dict(zip(encoded, row, strict=True)) for row in zip(*encoded.values(), strict=True)]
        trainer_class(model, arguments, train_dataset=rows, processing_class=tokenizer).train()

    return trial.timed(work)


def transformers_grouped_train(trial: Trial) -> float:
    return transformers_train(trial, sampling="group_by_length")


def smart_pytorch_train(trial: Trial) -> float:
    from smart_pytorch import SMARTLoss

    def loss(_: Any, model: Any, inputs: dict[str, torch.Tensor], **__: Any) -> torch.Tensor:
        labels, embeddings = inputs.pop("labels"), model.get_input_embeddings()(inputs.pop("input_ids"))

        def logits(embeddings: torch.Tensor) -> torch.Tensor:
            return model(inputs_embeds=embeddings, **inputs).logits[:, 0]

        clean, squared_error = logits(embeddings), torch.nn.functional.mse_loss
        return squared_error(clean, labels) + SMARTLoss(logits, squared_error)(embeddings, clean)

    return transformers_train(trial, loss=loss)


def sentence_transformers_train(trial: Trial) -> float:
    import sentence_transformers as library
    from datasets import Dataset
    from sentence_transformers.sentence_transformer.losses import CosineSimilarityLoss

    data = Dataset.from_dict(trial.columns | {"label": [label / 5 for label in trial.columns["label"]]})
    if trial.workload.model == "cross":
        model = _their_cross_encoder(trial)
        arguments = library.CrossEncoderTrainingArguments(**trial.arguments())
        trainer = library.CrossEncoderTrainer(model, arguments, data)
    else:
        model = library.SentenceTransformer(trial.backbone, device=trial.device)
        arguments = library.SentenceTransformerTrainingArguments(**trial.arguments())
        trainer = library.SentenceTransformerTrainer(model, arguments, data, loss=CosineSimilarityLoss(model))
    return trial.timed(trainer.train)


def sentence_transformers_predict(trial: Trial) -> float:
    from sentence_transformers import SentenceTransformer

    with torch.autocast(trial.device, torch.bfloat16, enabled=trial.is_bf16):
        if trial.workload.model == "cross":
            return trial.timed_rows(_their_cross_encoder(trial).predict)
        model = SentenceTransformer(trial.backbone, device=trial.device)
        return trial.timed_rows(lambda rows: model.encode([text for (text,) in rows]))


def _runtime_predict(trial: Trial, is_onnx: bool, int8: bool) -> float:
    embeds = trial.workload.model == "sbert"
    peer = Peer(trial.backbone, embeds, trial.shared, trial.workload.batch_size)
    sample = [row[: 1 if embeds else 2] for row in trial.examples.texts]
    run = peer.onnxruntime(int8) if is_onnx else peer.openvino(int8, trial.is_bf16, sample)
    return trial.timed_rows(lambda rows: list(map(run, peer.batches(rows))))


onnxruntime_predict = partial(_runtime_predict, is_onnx=True, int8=False)
onnxruntime_int8_predict = partial(_runtime_predict, is_onnx=True, int8=True)
openvino_predict = partial(_runtime_predict, is_onnx=False, int8=False)
openvino_int8_predict = partial(_runtime_predict, is_onnx=False, int8=True)


def _their_cross_encoder(trial: Trial) -> Any:
    from sentence_transformers import CrossEncoder

    from sloth.models.store.hub import locate

    # From the bare checkpoint, so that it gets a classifier on the pooler and no modules of its own.
    folder = trial.scratch / "checkpoint"
    folder.mkdir()
    for file in locate(trial.backbone).iterdir():
        if file.is_file() and file.name.startswith(("config.json", "model.", "token", "vocab", "special")):
            (folder / file.name).symlink_to(file.resolve())
    return CrossEncoder(str(folder), num_labels=1, max_length=512, device=trial.device)

"""What is measured, and who against. The first contender of each workload is ours."""

from dataclasses import dataclass

MINILM, BERT_BASE = "sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased"
MPNET, MODERNBERT = "sentence-transformers/all-mpnet-base-v2", "answerdotai/ModernBERT-base"
# These are built on the spot, for machines with no network. A step takes as long as with trained weights.
RANDOM_BASE = "random-bert-base"
RANDOM_MINILM = "random-minilm"
RANDOM_SHAPES = {
    RANDOM_BASE: {"hidden": 768, "layers": 12},
    RANDOM_MINILM: {"hidden": 384, "layers": 6, "head_size": 32},
}
BATCH_SIZE = 32


@dataclass(frozen=True)
class Workload:
    contenders: tuple[str, ...]  # functions of contenders.py
    dataset: str = "sts"
    rows: int | None = None  # the first rows of train
    backbone: str = MINILM
    model: str = "cross"
    batch_size: int = BATCH_SIZE
    epochs: int = 1
    passes: float = 3  # of matrix products, in forward passes: a backward pass is two
    bf16: bool = False  # on a CPU
    one_at_a_time: bool = False


TRAINERS = ("sloth_train", "transformers_grouped_train", "sentence_transformers_train")
PREDICTORS = ("sloth_predict", "sloth_int8_predict", "sentence_transformers_predict")
ON_A_CPU = (
    *PREDICTORS,
    *(f"{name}{kind}_predict" for name in ("onnxruntime", "openvino") for kind in ("", "_int8")),
)
WORKLOADS = {
    "cpu": {
        "train": Workload(TRAINERS),
        "adversarial": Workload(("sloth_siar_train", "smart_pytorch_train"), rows=960, passes=8),
        "train-bf16": Workload(TRAINERS, bf16=True),
        "smart-fast": Workload(("sloth_train", "sloth_smart_fast_train"), rows=1920),
        "predict": Workload(ON_A_CPU, rows=2000, passes=1),
        "predict-bf16": Workload((*PREDICTORS[::2], "openvino_predict"), rows=2000, passes=1, bf16=True),
        "embed": Workload(ON_A_CPU, rows=2000, model="sbert", passes=1),
        "one-row": Workload(ON_A_CPU, rows=300, passes=1, one_at_a_time=True),
        "train-sbert": Workload(TRAINERS[::2], rows=640, model="sbert"),
        "train-bert-base": Workload(TRAINERS, rows=128, backbone=BERT_BASE),
        "train-cfimdb": Workload(TRAINERS[:2], dataset="cfimdb", rows=96, batch_size=8),
        "train-mpnet": Workload(TRAINERS[:2], rows=384, backbone=MPNET),
        "train-modernbert": Workload(TRAINERS[:2], "cfimdb", 48, MODERNBERT, batch_size=4),
        # Too short to time. They show that what gpu.py runs on a GPU has all that it needs.
        "rehearse-train": Workload(TRAINERS[:2], rows=64, backbone=RANDOM_MINILM),
        "rehearse-predict": Workload(PREDICTORS[::2], rows=64, backbone=RANDOM_MINILM, passes=1),
    },
    "cuda": {
        "train": Workload((*TRAINERS[:2], "transformers_train"), backbone=RANDOM_BASE, epochs=2),
        "train-minilm": Workload(TRAINERS[:2], backbone=RANDOM_MINILM, epochs=4),
        "adversarial": Workload(("sloth_siar_train", "smart_pytorch_train"), backbone=RANDOM_BASE, passes=8),
        "train-cfimdb": Workload(TRAINERS[:2], "cfimdb", backbone=RANDOM_BASE, epochs=4),
        "predict": Workload(PREDICTORS[::2], backbone=RANDOM_BASE, passes=1),
    },
}

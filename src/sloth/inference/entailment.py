"""Classifying with no rows by an NLI cross-encoder, as Transformers' zero-shot pipeline does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from sloth.data.tokenizer import TokenRow
from sloth.inference.predictor import Predictor
from sloth.nn.heads import Head
from sloth.nn.layouts import Layout
from sloth.store.opening import open_model

HYPOTHESIS = "This example is {}."


@dataclass(frozen=True, kw_only=True)
class Hypotheses(Layout):
    """A text, once before each label's hypothesis."""

    hypotheses: Sequence[TokenRow]

    def sequences(self, rows: Sequence[TokenRow]) -> list[TokenRow]:
        return [row + hypothesis for row in rows for hypothesis in self.hypotheses]

    def to_pack(self, rows: Sequence[TokenRow]) -> tuple[list[TokenRow], Tensor | None]:
        return list(rows), None  # a predictor packs the sequences themselves


class EntailmentHead(Head):
    def __init__(self, head: Head, entailment: int, labels: int) -> None:
        super().__init__()
        self.head, self.pooling, self.entailment, self.labels = head, head.pooling, entailment, labels

    def forward(self, vectors: Tensor) -> Tensor:
        logits = self.head(vectors)
        if logits.shape[1] == 1:  # of the second of two classes
            return (logits if self.entailment else -logits).view(-1, self.labels)
        return logits[:, self.entailment].view(-1, self.labels)


def by_entailment(predictor: Predictor, names: Sequence[str]) -> tuple[Head, Layout] | None:
    """None if the model is no cross-encoder with a class named entailment."""
    encoder, saved = predictor.encoder, predictor.saved
    for key, task in encoder.tasks.items() if encoder.name == "cross" else ():
        places = [at for at, label in enumerate(task.spec.classes) if str(label).lower().startswith("entail")]
        if task.spec.is_pair and places:
            head = encoder.head(key)
            if saved.is_checkpoint and task.size == 1:  # sloth has kept only the difference of its logits
                head = open_model(saved.folder, [replace(task.spec, kind="multiclass")]).encoder.head(key)
            rows = encoder.tokenizer.tokenize([(HYPOTHESIS.format(name),) for name in names])
            return EntailmentHead(head, places[0], len(names)), Hypotheses(encoder.tokenizer, hypotheses=rows)
    return None

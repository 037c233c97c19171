"""Sentence-BERT (Reimers and Gurevych, 2019): a shared backbone reads each text of a pair alone."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional as F

from sloth.data.batch import Batch
from sloth.errors import SlothError, suggest
from sloth.lightning.base import ModelOutput
from sloth.lightning.modes import eval_mode, full_precision
from sloth.lightning.module import SlothModule
from sloth.models.heads import CosineHead, DenseHead, OwnHead
from sloth.models.torch_network import pooled_vectors


class SbertModule(SlothModule):
    """A siamese model, which makes a vector of each text and then compares the two.

        [CLS] first [SEP]  -> backbone -> pooling -> u
        [CLS] second [SEP] -> backbone -> pooling -> v      (the same weights)

        classes:             (u, v, |u - v|) -> head -> logits
        scores and rankings: cosine(u, v), scaled

    `head.pair` overrides that choice. A text's vector does not depend on its partner, so a corpus is
    encoded once and can then be searched.

    `SlothModule` has the training step, and describes the constructor's arguments.

    Example:
        >>> data = STSDataModule(batch_size=16)
        >>> module = SbertModule(data.tasks, backbone="minilm", aux="mnrl")
        >>> pl.Trainer(max_epochs=3).fit(module, datamodule=data)
        >>> module.encode(["A man sings.", "Someone is singing."]).shape
        torch.Size([2, 384])
    """

    model_name = "sbert"

    def forward_pass(self, batch: Batch, embeddings: Tensor | None = None) -> ModelOutput:
        """Pool each text into a vector, and compute each row's outputs from its two vectors.

        Args:
            batch: Rows of one task. The collator has made a sequence of each text (see `layouts.Siamese`).
            embeddings: Input embeddings [tokens, hidden] to use in place of the batch's own. SMART passes
                perturbed ones.

        Returns:
            One vector for each text, and the task's outputs.
        """
        head = self.encoder.head(batch.task)
        has_pairs = self.encoder.layouts[batch.task].is_siamese

        # Both passes of the shared backbone are one call. The sequences alternate between first and second
        # texts, and attention never crosses from one sequence to another.
        vectors = self.pool(batch, embeddings)  # [2 * rows, hidden], or [rows, hidden] for single texts

        with full_precision(self.device):
            if has_pairs and isinstance(head, CosineHead):
                outputs = self._compare_by_cosine(head, vectors)
            elif has_pairs and isinstance(head, DenseHead | OwnHead):
                outputs = self._classify_pairs(head, vectors)
            else:
                outputs = head(vectors)
        return ModelOutput(vectors, outputs)

    def _compare_by_cosine(self, head: CosineHead, vectors: Tensor) -> Tensor:
        projected = head.project(vectors)  # unchanged, unless the head has hidden layers
        u = projected[0::2]  # [rows, width]
        v = projected[1::2]  # [rows, width]
        cosine = F.cosine_similarity(u, v)  # [rows]
        return head.scale_cosine(cosine)  # [rows, 1]

    def _classify_pairs(self, head: DenseHead | OwnHead, vectors: Tensor) -> Tensor:
        u = vectors[0::2]  # [rows, hidden]
        v = vectors[1::2]  # [rows, hidden]
        if head.join == "difference":
            features = torch.cat([u, v, (u - v).abs()], dim=-1)  # [rows, 3 * hidden]
        else:
            features = torch.cat([u, v], dim=-1)  # [rows, 2 * hidden]
        return head.classify(features)  # [rows, outputs]

    @torch.no_grad()
    def encode(
        self,
        texts: str | Iterable[str],
        task: str | None = None,
        *,
        normalize: bool | None = None,
        prompt: str | None = None,
    ) -> Tensor:
        """Compute sentence vectors with the current weights, without dropout or gradients.

        They are the vectors that `sloth.load(folder).encode` would give after `save(folder)`. The module
        stays in the mode that it was in, so a callback can call this in the middle of a fit.

        Args:
            texts: The texts, or a single one.
            task: The task whose head projects the vectors, if it has hidden layers. By default this is the
                module's only task, and a module with several tasks applies no projection.
            normalize: Whether to scale each vector to length 1. By default, as the backbone's checkpoint did.
            prompt: Text to put before each text, in place of the checkpoint's default prompt.

        Returns:
            A tensor [texts, width] on the CPU, or [width] for a single string.

        Raises:
            SlothError: If a text is not a string, or if the task does not exist or makes no sentence vectors.
        """
        if isinstance(texts, str):
            return self.encode([texts], task, normalize=normalize, prompt=prompt)[0]
        rows = [(text,) for text in texts]
        if not all(isinstance(text, str) for (text,) in rows):
            raise SlothError("encode takes a string, or a list of strings.")

        encoder = self.encoder
        name = task or next(iter(encoder.tasks))
        if name not in encoder.tasks:
            raise SlothError(f"The module has no task {name}. {suggest(name, encoder.tasks)}")
        if encoder.tasks[name].reads_tokens:
            raise SlothError("A module with objective=mlm predicts tokens, and makes no sentence vectors.")
        if normalize is None:
            normalize = encoder.pipeline is not None and encoder.pipeline.normalize

        with eval_mode(encoder):
            vectors = pooled_vectors(encoder, name, encoder.tokenizer.tokenize(rows, prompt))
            if task or len(encoder.tasks) == 1:
                with full_precision(encoder.device):
                    vectors = encoder.head(name).project(vectors.to(encoder.device)).cpu()
        if normalize:
            vectors = F.normalize(vectors, dim=-1)
        return vectors

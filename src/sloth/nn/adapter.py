"""Any other encoder, run by Transformers' own model on rows that several sequences share."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint as recomputed

from sloth.data.architecture import Architecture
from sloth.data.batch import Tokens, pack, to_device
from sloth.data.tokenizer import Joined
from sloth.errors import SlothError
from sloth.nn.backbone import Backbone, Read, select
from sloth.nn.dropout import dropout, use_cheap_dropout
from sloth.nn.shared_rows import MaskForm, attention_mask, share_rows
from sloth.nn.weights import Weights


class TransformersAdapter(Backbone):
    """The model's embeddings are taken out of it, so that a regulariser can perturb what they give.

    With them go all absolute positions, so a sequence can lie anywhere in a row, and little is padding.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        model = transformers_model(architecture)
        if not any(isinstance(part, nn.Embedding) for part in getattr(model, "embeddings", model).children()):
            raise SlothError(
                f"sloth cannot run a {architecture.model_type} model: it has no BERT-like embeddings."
            )
        self._words_name = next(
            name for name, part in model.named_modules() if part is model.get_input_embeddings()
        )
        self.embeddings, model.embeddings = model.embeddings, _Given()
        self.embedding_dropout = 0.0
        for name, part in self.embeddings.named_children():
            if isinstance(part, nn.Dropout):
                self.embedding_dropout = part.p
                setattr(self.embeddings, name, nn.Identity())
        use_cheap_dropout(model)
        self.model = model
        self.pooler = nn.Linear(self.width, self.width)
        try:
            self.mask_form: MaskForm = next(filter(self._keeps_sequences_apart, get_args(MaskForm)))
        except Exception as error:
            raise SlothError(
                f"sloth cannot run a {architecture.model_type} model ({error!r:.200})."
            ) from error

    @classmethod
    def reads(cls, architecture: Architecture) -> bool:
        return True

    @property
    def words(self) -> nn.Embedding:
        return self.get_submodule(self._words_name)  # type: ignore[return-value]

    def embed(self, tokens: Tokens) -> Tensor:
        # In one rectangle, since each call would build a gradient for the whole table.
        lengths, longest = tokens.offsets.diff(), tokens.plan.masks[0].shape[-1]
        places = torch.repeat_interleave(lengths, output_size=len(tokens.ids)), tokens.positions

        def padded(values: Tensor, filler: int) -> Tensor:
            return values.new_full((len(lengths), longest), filler).index_put(places, values)

        segments = {"token_type_ids": padded(tokens.segments, 0)} if self.architecture.has_segments else {}
        ids = padded(tokens.ids, self.architecture.pad_token_id or 0)
        return self.embeddings(input_ids=ids, **segments)[places]

    def forward(self, tokens: Tokens, embeddings: Tensor | None = None, read: Read = "all") -> Tensor:
        x = self.embed(tokens) if embeddings is None else embeddings
        x = dropout(x, self.embedding_dropout, self.training)
        slots, owners = (
            to_device(each, x.device) for each in share_rows(tokens.plan.lengths.tolist(), self.mask_form)
        )
        rows = x.new_zeros(owners.numel(), x.shape[1]).index_copy(0, slots, x).unflatten(0, owners.shape)
        hidden = self.model(
            inputs_embeds=rows, attention_mask=attention_mask(owners, self.mask_form, x.dtype)
        )[0]
        return select(hidden.flatten(0, 1).index_select(0, slots), tokens, read)

    @torch.no_grad()
    def _keeps_sequences_apart(self, form: MaskForm) -> bool:
        """Families differ in the masks that they take, and a convolution would reach across any."""
        alone = self._probe("keys")
        with suppress(Exception):  # anyone's model, which may refuse the mask in any way
            return torch.allclose(self._probe(form), alone, atol=1e-5)
        return False

    def _probe(self, form: MaskForm) -> Tensor:
        self.mask_form, was_training = form, self.training
        try:
            return self.eval()(pack(self._probes(), slack=0))
        finally:
            self.train(was_training)

    def _probes(self) -> list[Joined]:
        last = self.architecture.vocab_size - 1
        return [Joined(np.arange(last - length, last), length) for length in (7, 4)]

    def recompute_activations(self) -> None:
        for layer in self.layers_from_the_top():  # not by their own switch, which MPNet and ALBERT lack
            layer.forward = partial(recomputed, layer.forward, use_reentrant=False)

    def layers_from_the_top(self) -> list[nn.Module]:
        stacks = (part for part in self.model.modules() if isinstance(part, nn.ModuleList))
        return list(reversed(next(stacks, [self.model])))

    def load(self, folder: Path, checkpoint: Weights) -> None:
        with quiet_transformers():
            theirs, report = type(self.model).from_pretrained(
                folder,
                config=self.model.config,
                dtype=torch.float32,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
            )
        own = tuple(f"{name}." for name, _ in theirs.named_children() if name != "pooler")
        faults = {
            "is missing": report["missing_keys"],
            "has another shape": [name for name, *_ in report["mismatched_keys"]],
            "is left over": [
                name.removeprefix(f"{theirs.base_model_prefix}.") for name in report["unexpected_keys"]
            ],
        }
        for fault, names in faults.items():
            # DeBERTa's checkpoints hold embeddings that its model never reads.
            for name in (name for name in sorted(names) if name.startswith(own)):
                if fault != "is left over" or not name.startswith("embeddings."):
                    raise SlothError(f"The backbone's weights do not fit its config.json: {name} {fault}.")
        loaded = theirs.state_dict()
        for name, tensor in self.export().items():
            tensor.copy_(loaded[name])
        self._check_equals(theirs.eval())

    @torch.no_grad()
    def _check_equals(self, theirs: nn.Module) -> None:
        """Taking the embeddings out is sound for the families that we know. Any other must show it."""
        alone = [theirs(input_ids=torch.from_numpy(each.ids)[None])[0][0] for each in self._probes()]
        if not torch.allclose(self._probe(self.mask_form), torch.cat(alone), atol=1e-3, rtol=1e-3):
            raise SlothError(f"sloth cannot run a {self.architecture.model_type} model as Transformers does.")

    def export(self) -> Weights:
        return self.model.state_dict() | self.embeddings.state_dict(prefix="embeddings.")


class _Given(nn.Module):
    """In the place of a model's embeddings, it hands on those that the model was called with."""

    def forward(self, *arguments: Any, **named: Any) -> Tensor:
        given = (each for each in (*arguments, *named.values()) if isinstance(each, Tensor))
        return next(each for each in given if each.is_floating_point() and each.ndim == 3)


def transformers_model(architecture: Architecture, **options: Any) -> Any:
    """`AutoModel` with new weights and no pooler. Only classes that are part of Transformers are run."""
    from transformers import CONFIG_MAPPING, AutoConfig, AutoModel

    if architecture.model_type not in CONFIG_MAPPING or "AutoModel" in (architecture.get("auto_map") or {}):
        raise SlothError(
            f"This {architecture.model_type} model needs code that is not part of Transformers, and sloth "
            "runs no remote code. If a newer Transformers has it, upgrade that."
        )
    try:
        with quiet_transformers():
            config = AutoConfig.for_model(**architecture.model_dump(exclude_none=True))
            model = AutoModel.from_config(config, trust_remote_code=False, dtype=torch.float32, **options)
    except Exception as error:  # each family checks its config in its own way
        raise SlothError(f"Transformers refuses this {architecture.model_type} config: {error}") from error
    if hasattr(model, "pooler"):
        model.pooler = None
    return model


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """It reports each head's weights as unexpected, and draws a bar."""
    from transformers.utils import logging

    level, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()

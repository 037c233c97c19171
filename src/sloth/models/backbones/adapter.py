"""Any other encoder, run by Transformers' own model on rows that several sequences share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint as recomputed

from sloth.data.batch import Tokens, pack, to_device
from sloth.errors import SlothError
from sloth.models.backbones.architecture import FAMILIAR, TAKES, Architecture, check_is_encoder
from sloth.models.backbones.backbone import Backbone, Internals, Read, Weights, misfit, select
from sloth.models.randomness import dropout, use_cheap_dropout
from sloth.runtime.tokenizer import Joined

# An attention mask: added to the scores, 1 for each pair of tokens that meet, or 1 for each real token.
# The last cannot keep sequences apart, so each then has a row of its own.
MaskForm = Literal["bias", "pairs", "keys"]
SHORTEST_ROW = 64  # shorter ones leave more gaps, and longer ones make attention slower
PADDING = -1
WINDOW_KEY = re.compile("window|local|block_size|chunk")  # of a config: how far a token may attend
LONG_PROBE = 1024  # tokens. Some families attend in another way from several hundred on


class TransformersAdapter(Backbone):
    """The model's embeddings are taken out of it, so that a regulariser can perturb what they give.

    With them go all absolute positions, so a sequence can lie anywhere in a row, and little is padding.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        model = transformers_model(architecture)
        embeddings = getattr(model, "embeddings", nn.Identity())
        if not any(isinstance(part, nn.Embedding) for part in embeddings.children()):
            raise SlothError(
                f"sloth cannot run a {architecture.model_type} model: it has no BERT-like embeddings. {TAKES}"
            )
        self._words_name = next(
            name for name, part in model.named_modules() if part is model.get_input_embeddings()
        )
        self.embeddings, model.embeddings = embeddings, _Given()
        self.embedding_dropout = 0.0
        for name, part in self.embeddings.named_children():
            if isinstance(part, nn.Dropout):
                self.embedding_dropout = part.p
                setattr(self.embeddings, name, nn.Identity())
        use_cheap_dropout(model)
        self.model = model
        self.pooler = nn.Linear(self.width, self.width)
        with self._refusing():
            self.mask_form: MaskForm = self._densest_form()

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

    def internals(self, tokens: Tokens) -> list[Internals]:
        usual, found = self.model.config._attn_implementation, []
        self.model.set_attn_implementation("eager")  # the others give no maps
        try:
            for own in self.embed(tokens).split(tokens.plan.lengths.tolist()):
                output = self.model(
                    inputs_embeds=own[None], output_hidden_states=True, output_attentions=True
                )
                found.append(Internals(torch.cat(output.hidden_states), torch.cat(output.attentions)))
        finally:
            self.model.set_attn_implementation(usual)
        return found

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # anyone's model, which may fail in any way
            family = self.architecture.model_type
            raise SlothError(f"sloth cannot run a {family} model ({error!r:.200}). {TAKES}") from error

    @torch.no_grad()
    def _densest_form(self) -> MaskForm:
        """Families differ in the masks that they take. A full one may replace the model's own window."""
        probes = self._probes(longest=self._window() * 3 // 2)
        alone = self._probe("keys", probes)
        for form in get_args(MaskForm)[:-1]:
            with suppress(Exception):  # and a convolution would reach across any
                if torch.allclose(self._probe(form, probes), alone, atol=1e-5):
                    return form
        return "keys"

    def _probe(self, form: MaskForm, probes: list[Joined]) -> Tensor:
        self.mask_form, was_training = form, self.training
        try:
            return self.eval()(pack(probes, slack=0))
        finally:
            self.train(was_training)

    def _probes(self, longest: int) -> list[Joined]:
        """A long one, unless its length is 0, and two that can share a row."""
        size, lengths = self.architecture.vocab_size, (min(longest, self.architecture.max_length), 7, 4)
        return [Joined(size - 2 - np.arange(each) % (size // 2), each) for each in lengths if each]

    def _window(self) -> int:
        """The widest that the config names, or 0."""
        stated = (value for key, value in self.architecture.model_dump().items() if WINDOW_KEY.search(key))
        return max([0, *(size for each in stated for size in np.ravel(each).tolist() if type(size) is int)])

    def recompute_activations(self) -> None:
        for layer in self.layers_from_the_top():  # not by their own switch, which MPNet and ALBERT lack
            layer.forward = partial(recomputed, layer.forward, use_reentrant=False)

    def layers_from_the_top(self) -> list[nn.Module]:
        stacks = (part for part in self.model.modules() if isinstance(part, nn.ModuleList))
        return list(reversed(next(stacks, [self.model])))

    def load(self, checkpoint: Weights) -> None:
        with quiet_transformers(), self._refusing():
            theirs, report = type(self.model).from_pretrained(
                None,  # in the folder it would look for adapters and code
                state_dict=dict(checkpoint),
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
                    raise misfit(name, fault)
        loaded = theirs.state_dict()
        for name, tensor in self.export().items():
            tensor.copy_(loaded[name])
        self._check_equals(theirs.eval())

    @torch.no_grad()
    def _check_equals(self, theirs: nn.Module) -> None:
        """Taking the embeddings out is sound for the families that we know. Any other must show it."""
        family, window = self.architecture.model_type, self._window()
        probes = self._probes(longest=max(window * 3 // 2, 0 if family in FAMILIAR else LONG_PROBE))
        with self._refusing():
            alone = [theirs(input_ids=torch.from_numpy(each.ids)[None])[0][0] for each in probes]
            ours = [self._probe(self.mask_form, part) for part in (probes[:-2], probes[-2:]) if part]
        if not torch.allclose(torch.cat(ours), torch.cat(alone), atol=1e-3, rtol=1e-3):
            raise SlothError(f"sloth cannot run a {family} model as Transformers does. {TAKES}")

    def export(self) -> Weights:
        return self.model.state_dict() | self.embeddings.state_dict(prefix="embeddings.")


class _Given(nn.Module):
    """In the place of a model's embeddings, it hands on those that the model was called with."""

    def forward(self, *arguments: Any, **named: Any) -> Tensor:
        given = (each for each in (*arguments, *named.values()) if isinstance(each, Tensor))
        return next(each for each in given if each.is_floating_point() and each.ndim == 3)


def share_rows(lengths: list[int], form: MaskForm) -> tuple[Tensor, Tensor]:
    """The slot of each packed token, and [rows, length] with the sequence that owns each slot."""
    room = max(*lengths, SHORTEST_ROW)
    used: list[int] = []
    places = {}
    for sequence in sorted(range(len(lengths)), key=lambda each: -lengths[each]):
        fitting = (
            row for row, taken in enumerate(used) if form != "keys" and taken + lengths[sequence] <= room
        )
        if (row := next(fitting, len(used))) == len(used):
            used.append(0)
        places[sequence] = row, used[row]
        used[row] += lengths[sequence]

    sizes, width = torch.tensor(lengths), max(used)
    starts = torch.tensor(
        [row * width + start for row, start in map(places.__getitem__, range(len(lengths)))]
    )
    sequences = torch.repeat_interleave(sizes)
    slots = torch.arange(len(sequences)) + (starts - sizes.cumsum(0) + sizes)[sequences]
    return slots, torch.full((len(used) * width,), PADDING).index_copy(0, slots, sequences).view(-1, width)


def attention_mask(owners: Tensor, form: MaskForm, dtype: torch.dtype) -> Tensor:
    if form == "keys":
        return (owners != PADDING).long()
    meets = owners[:, :, None] == owners[:, None, :]  # padding meets padding, so no row of scores is empty
    return meets.long() if form == "pairs" else torch.where(meets, 0.0, -torch.inf)[:, None].to(dtype)


def transformers_model(architecture: Architecture, **options: Any) -> Any:
    """`AutoModel` with new weights and no pooler. Only classes that are part of Transformers are run."""
    from transformers import AutoConfig, AutoModel

    check_is_encoder(architecture.model_dump(), "The backbone")  # a saved model's config came another way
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

"""The backbone for every other encoder family, which runs Transformers' own model."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint as checkpoint_activations

from sloth.data.batch import Tokens, pack, to_device
from sloth.errors import SlothError
from sloth.models.backbones.architecture import (
    KNOWN_ENCODER_TYPES,
    SUPPORTED_MODELS_HINT,
    Architecture,
    check_is_encoder,
)
from sloth.models.backbones.backbone import Backbone, Internals, TokenSelection, select_tokens
from sloth.models.backbones.linear import use_fast_linear
from sloth.models.backbones.shared_rows import MaskForm, attention_mask, share_rows
from sloth.models.backbones.weights import Weights
from sloth.models.randomness import dropout, use_cheap_dropout
from sloth.runtime.engine.bert_config import checkpoint_mismatch
from sloth.runtime.tokenizer import Joined

WINDOW_KEY = re.compile("window|local|block_size|chunk")  # config keys that limit how far a token attends
LONG_PROBE_TOKENS = 1024  # some families attend in another way from several hundred tokens on


class TransformersAdapter(Backbone):
    """A backbone that wraps any BERT-like model of Transformers, such as MPNet or DeBERTa.

    The model's embedding layer is taken out and run separately, so that a regulariser can perturb its
    output. Absolute positions go with it. A sequence can therefore start anywhere in a row of the padded
    batch, several short ones can share a row, and little of the batch is padding.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        model = transformers_model(architecture)
        embeddings = getattr(model, "embeddings", nn.Identity())
        if not any(isinstance(module, nn.Embedding) for module in embeddings.children()):
            raise SlothError(
                f"sloth cannot run a {architecture.model_type} model: it has no BERT-like embeddings. "
                f"{SUPPORTED_MODELS_HINT}"
            )
        self._words_name = next(
            name for name, module in model.named_modules() if module is model.get_input_embeddings()
        )
        self.embeddings = embeddings
        model.embeddings = _PassEmbeddingsThrough()

        # `embed` must be deterministic, so the embeddings' dropout moves into `forward`.
        self.embedding_dropout = 0.0
        for name, module in self.embeddings.named_children():
            if isinstance(module, nn.Dropout):
                self.embedding_dropout = module.p
                setattr(self.embeddings, name, nn.Identity())

        use_cheap_dropout(model)
        use_fast_linear(model)
        self.model = model
        self.pooler = nn.Linear(self.width, self.width)
        with self._failures_explained():
            self.mask_form: MaskForm = self._find_mask_form()

    @classmethod
    def supports(cls, architecture: Architecture) -> bool:
        return True

    @property
    def words(self) -> nn.Embedding:
        return self.get_submodule(self._words_name)  # type: ignore[return-value]

    def embed(self, tokens: Tokens) -> Tensor:
        # All sequences go in one padded call, since each call builds a gradient for the whole table.
        lengths = tokens.offsets.diff()
        longest = tokens.plan.masks[0].shape[-1]
        sequence_of_token = torch.repeat_interleave(lengths, output_size=len(tokens.ids))
        indices = (sequence_of_token, tokens.positions)

        def padded(values: Tensor, padding: int) -> Tensor:
            return values.new_full((len(lengths), longest), padding).index_put(indices, values)

        inputs = {"input_ids": padded(tokens.ids, self.architecture.pad_token_id or 0)}
        if self.architecture.has_segments:
            inputs["token_type_ids"] = padded(tokens.segments, 0)
        return self.embeddings(**inputs)[indices]

    def forward(
        self, tokens: Tokens, embeddings: Tensor | None = None, selection: TokenSelection = "all"
    ) -> Tensor:
        if embeddings is None:
            embeddings = self.embed(tokens)
        x = dropout(embeddings, self.embedding_dropout, self.drops_embeddings)  # [tokens, hidden]
        return select_tokens(self._run_model(x, tokens), tokens, selection)

    def _run_model(self, x: Tensor, tokens: Tokens) -> Tensor:
        """Pass packed states [tokens, hidden] through Transformers' model, which needs them padded."""
        slots, owners = share_rows(tokens.plan.lengths.tolist(), self.mask_form)
        slots = to_device(slots, x.device)
        owners = to_device(owners, x.device)
        rows = x.new_zeros(owners.numel(), x.shape[1]).index_copy(0, slots, x)
        rows = rows.unflatten(0, owners.shape)  # [rows, length, hidden]

        mask = attention_mask(owners, self.mask_form, x.dtype)
        hidden = self.model(inputs_embeds=rows, attention_mask=mask)[0]
        return hidden.flatten(0, 1).index_select(0, slots)  # [tokens, hidden]

    @torch.no_grad()
    def can_split(self, top_layers: int) -> bool:
        # Some families do more than run their layers in turn: they project first, or normalise last.
        if not 0 < top_layers < len(self.layers_from_the_top()):
            return False
        device = self.pooler.weight.device
        tokens = pack(self._make_probes(self._attention_window() * 3 // 2), slack=0).to(device)
        was_training = self.training
        try:
            with torch.autocast(device.type, enabled=False):
                states = self.eval().run_lower_layers(tokens, top_layers)
                in_two_parts = self.run_top_layers(states, tokens, "all", top_layers)
                return torch.allclose(in_two_parts, self(tokens), atol=1e-5)
        except Exception:  # an unknown family may fail in any way
            return False
        finally:
            self.train(was_training)

    def run_lower_layers(self, tokens: Tokens, top_layers: int) -> Tensor:
        with self._only_layers(slice(-top_layers)):
            return self._run_model(self.embed(tokens), tokens)

    def run_top_layers(
        self, states: Tensor, tokens: Tokens, selection: TokenSelection, top_layers: int
    ) -> Tensor:
        with self._only_layers(slice(-top_layers, None)):
            return select_tokens(self._run_model(states, tokens), tokens, selection)

    @contextmanager
    def _only_layers(self, span: slice) -> Iterator[None]:
        """Take the other layers out of the model for the block. Transformers cannot run only some."""
        stacks = (named for named in self.model.named_modules() if isinstance(named[1], nn.ModuleList))
        name, layers = next(stacks)
        self.model.set_submodule(name, layers[span])
        try:
            yield
        finally:
            self.model.set_submodule(name, layers)

    def internals(self, tokens: Tokens) -> list[Internals]:
        usual_attention = self.model.config._attn_implementation
        self.model.set_attn_implementation("eager")  # the others give no attention maps
        internals = []
        try:
            for embeddings in self.embed(tokens).split(tokens.plan.lengths.tolist()):
                output = self.model(
                    inputs_embeds=embeddings[None], output_hidden_states=True, output_attentions=True
                )
                internals.append(Internals(torch.cat(output.hidden_states), torch.cat(output.attentions)))
        finally:
            self.model.set_attn_implementation(usual_attention)
        return internals

    def recompute_activations(self) -> None:
        # Transformers has a switch for this, but MPNet and ALBERT do not support it.
        for layer in self.layers_from_the_top():
            layer.forward = partial(checkpoint_activations, layer.forward, use_reentrant=False)

    def layers_from_the_top(self) -> list[nn.Module]:
        for module in self.model.modules():
            if isinstance(module, nn.ModuleList):
                return list(reversed(module))
        return [self.model]

    def load(self, checkpoint: Weights) -> None:
        with quiet_transformers(), self._failures_explained():
            reference, report = type(self.model).from_pretrained(
                None,  # given the folder, it would look there for adapters and code
                state_dict=dict(checkpoint),
                config=self.model.config,
                dtype=torch.float32,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
                use_kernels=False,  # or it may download code from the hub
            )
        _check_loading_report(reference, report)
        loaded = reference.state_dict()
        for name, tensor in self.export().items():
            tensor.copy_(loaded[name])
        self._check_matches(reference.eval())

    def export(self) -> Weights:
        return self.model.state_dict() | self.embeddings.state_dict(prefix="embeddings.")

    @contextmanager
    def _failures_explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # an unknown family may fail in any way
            raise SlothError(
                f"sloth cannot run a {self.architecture.model_type} model ({error!r:.200}). "
                f"{SUPPORTED_MODELS_HINT}"
            ) from error

    @torch.no_grad()
    def _find_mask_form(self) -> MaskForm:
        """Find an attention mask that lets sequences share a row without changing their outputs.

        Families differ in the masks that they take. A full mask may also replace the model's own attention
        window, and a convolution reaches across any mask, so each form is tried on test sequences.
        """
        probes = self._make_probes(longest=self._attention_window() * 3 // 2)
        expected = self._run_probes("keys", probes)
        row_sharing_forms: tuple[MaskForm, ...] = ("bias", "pairs")
        for form in row_sharing_forms:
            with suppress(Exception):
                if torch.allclose(self._run_probes(form, probes), expected, atol=1e-5):
                    return form
        return "keys"

    @torch.no_grad()
    def _check_matches(self, reference: nn.Module) -> None:
        """Raise SlothError unless this wrapper gives the same hidden states as the unchanged model."""
        model_type = self.architecture.model_type
        longest = self._attention_window() * 3 // 2
        if model_type not in KNOWN_ENCODER_TYPES:
            longest = max(longest, LONG_PROBE_TOKENS)
        probes = self._make_probes(longest)

        with self._failures_explained():
            expected = [reference(input_ids=torch.from_numpy(probe.ids)[None])[0][0] for probe in probes]
            # The long probe runs alone, and the two short ones share a row.
            batches = [batch for batch in (probes[:-2], probes[-2:]) if batch]
            actual = [self._run_probes(self.mask_form, batch) for batch in batches]
        if not torch.allclose(torch.cat(actual), torch.cat(expected), atol=1e-3, rtol=1e-3):
            raise SlothError(
                f"sloth cannot run a {model_type} model as Transformers does. {SUPPORTED_MODELS_HINT}"
            )

    def _make_probes(self, longest: int) -> list[Joined]:
        """Make test sequences: a long one, unless `longest` is 0, and two short ones."""
        vocab_size = self.architecture.vocab_size
        probes = []
        for length in (min(longest, self.architecture.max_length), 7, 4):
            if length:
                ids = vocab_size - 2 - np.arange(length) % (vocab_size // 2)
                probes.append(Joined(ids, length))
        return probes

    def _run_probes(self, form: MaskForm, probes: list[Joined]) -> Tensor:
        self.mask_form = form
        was_training = self.training
        try:
            return self.eval()(pack(probes, slack=0))
        finally:
            self.train(was_training)

    def _attention_window(self) -> int:
        """Return the widest attention window that the config names, or 0 if it names none."""
        sizes = [0]
        for key, value in self.architecture.model_dump().items():
            if WINDOW_KEY.search(key):
                sizes += [size for size in np.ravel(value).tolist() if type(size) is int]
        return max(sizes)


class _PassEmbeddingsThrough(nn.Module):
    """A stand-in for a model's embedding layer, which returns the `inputs_embeds` that it is given."""

    def forward(self, *arguments: Any, **keywords: Any) -> Tensor:
        tensors = (value for value in (*arguments, *keywords.values()) if isinstance(value, Tensor))
        return next(tensor for tensor in tensors if tensor.is_floating_point() and tensor.ndim == 3)


def _check_loading_report(model: Any, report: dict[str, Any]) -> None:
    """Raise SlothError if Transformers found an encoder weight missing, misshapen or left over."""
    left_over = [name.removeprefix(f"{model.base_model_prefix}.") for name in report["unexpected_keys"]]
    problems = {
        "is missing": report["missing_keys"],
        "has another shape": [name for name, *_ in report["mismatched_keys"]],
        # DeBERTa's checkpoints hold embeddings that its model never reads.
        "is left over": [name for name in left_over if not name.startswith("embeddings.")],
    }
    encoder_prefixes = tuple(f"{name}." for name, _ in model.named_children() if name != "pooler")
    for problem, names in problems.items():
        in_encoder = [name for name in names if name.startswith(encoder_prefixes)]
        if in_encoder:
            raise checkpoint_mismatch(min(in_encoder), problem)


def transformers_model(architecture: Architecture, **options: Any) -> Any:
    """Build Transformers' `AutoModel` for a config, with random weights, no pooler and no remote code."""
    from transformers import AutoConfig, AutoModel

    check_is_encoder(architecture.model_dump(), "The backbone")  # a saved model's config is unchecked so far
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
    """Silence Transformers' progress bars, and its warnings about the unused weights of heads."""
    from transformers.utils import logging

    level = logging.get_verbosity()
    had_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()

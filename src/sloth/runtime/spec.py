"""The part of a model's `model.json` that prediction reads."""

from typing import Any, Literal, Self

from pydantic import BaseModel, PositiveInt

from .calibration import Blend, Calibration
from .drift import WordCounts
from .legibility import Lexicon
from .task_spec import TaskSpec

# How a text that is longer than the backbone's window is read: in several `windows` whose vectors are
# averaged, or `cut` to its start. `auto` cuts it too, except in search and duplicate detection.
LongTexts = Literal["auto", "windows", "cut"]

# The names under which sentence-transformers looks for each side's prompt, in its order.
QUERY_PROMPT_NAMES = ("query",)
DOCUMENT_PROMPT_NAMES = ("document", "passage", "corpus")


class NeckLayer(BaseModel):
    """One of the layers that a pre-trained sentence encoder applies after its pooling.

    Attributes:
        kind: What the layer computes.
        size: The width of a linear layer's output.
        bias: Whether a linear layer or a layer norm has a bias.
        eps: The epsilon of a layer norm.
    """

    kind: Literal["linear", "layernorm", "normalize", "tanh", "gelu", "relu", "sigmoid"]
    size: PositiveInt | None = None
    bias: bool = True
    eps: float = 1e-5


class Pipeline(BaseModel):
    """The layers after pooling, and the prompts, that a model has taken over from its checkpoint.

    Attributes:
        neck: The layers between the pooling and the heads.
        normalize: Whether `encode` gives vectors of length 1.
        prompts: The checkpoint's prompts, by name.
        default_prompt: What is put before each text.
        falls_back: Whether a query or a document whose own prompt is empty gets the default prompt. Models
            that were saved without this key were trained that way.
    """

    neck: list[NeckLayer] = []
    normalize: bool = False
    prompts: dict[str, str] = {}
    default_prompt: str | None = None
    falls_back: bool = True

    @property
    def side_prompts(self) -> tuple[str, str]:
        """The prompt of a query and the prompt of a document."""
        return self._first_prompt(QUERY_PROMPT_NAMES), self._first_prompt(DOCUMENT_PROMPT_NAMES)

    def _first_prompt(self, names: tuple[str, ...]) -> str:
        prompts = [self.prompts[name] for name in names if name in self.prompts]
        if self.falls_back:
            prompts = [prompt for prompt in (*prompts, self.default_prompt) if prompt]
        return next(iter(prompts), "")


class PredictionSpec(BaseModel):
    """A model's settings for prediction: how rows are read, and how outputs become answers.

    Its fields are keys of `model.json`, so a new one needs a default that means the old behaviour.

    Attributes:
        model: `cross` reads a pair as one sequence, and `sbert` reads each of its texts alone.
        tasks: What each head reads and answers.
        max_length: The most tokens in one sequence.
        both_orders: Whether the answer for a symmetric pair is the mean over both of its orders.
        long_texts: How a text beyond `max_length` is read.
        calibration: The temperature and thresholds of each task.
        blends: The weights of the encoder and the baselines, for each task whose baselines were fitted.
        lexicon: The unusual words of the training texts, by which nonsense is recognised.
        word_counts: A summary of each task's training rows, by which drift is measured.
        pipeline: What the model has kept of its checkpoint beyond the encoder.
    """

    model: Literal["cross", "sbert"]
    tasks: list[TaskSpec]
    max_length: PositiveInt
    both_orders: bool
    long_texts: LongTexts = "cut"
    calibration: dict[str, Calibration] = {}
    blends: dict[str, Blend] = {}
    lexicon: Lexicon | None = None
    word_counts: dict[str, WordCounts] = {}
    pipeline: Pipeline | None = None

    @property
    def is_siamese(self) -> bool:
        """Whether the model encodes each text of a pair separately, unlike a cross-encoder."""
        return self.model == "sbert"

    @property
    def has_windows(self) -> bool:
        """Whether a text that is too long is read in windows, rather than truncated."""
        return self.long_texts == "windows"

    @property
    def side_prompts(self) -> tuple[str, str]:
        """The prompts of a query and of a document. A cross-encoder reads them together, with none."""
        if self.pipeline and self.is_siamese:
            return self.pipeline.side_prompts
        return "", ""

    def replace(self, **changes: Any) -> Self:
        """Return a shallow copy with some fields changed."""
        return self.model_copy(update=changes)

"""The automatic choices that shape the model: its kind, its blend, how it reads long texts, and its head."""

import re

import numpy as np

from sloth.config.legacy.plans import SINGLE_FIT
from sloth.console import log
from sloth.data.collection import grades_of
from sloth.errors import SlothError
from sloth.models.planning.recipes.context import Context
from sloth.models.planning.start import MANY_CLASSES, SHORT_WINDOW, is_text_classification
from sloth.models.store.hub import presets

LARGE_VOCABULARY = 100_000
# Short windows are used if at least this share of the texts has more than this many tokens.
LONG_TEXT_SHARE = 0.05
LONG_TEXT_TOKENS = 256
# These were trained with a prefix on each text, which their model cards name and their files do not.
E5_CHECKPOINTS = re.compile(r"intfloat/(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?")
E5_PROMPTS = {"ranking.query_prompt": "query: ", "ranking.document_prompt": "passage: "}


def take_budget_choices(context: Context) -> None:
    """Set the keys that a budget has chosen together with the backbone."""
    for key, value in context.budget_keys.items():
        context.draft.set(key, value, f"it suits the backbone, and a budget of {context.asked.budget}")
    if "model.name" in context.budget_keys:
        context.draft["presets.model"] = context.budget_keys["model.name"]


def choose_model(context: Context) -> None:
    """Choose between a cross-encoder and a siamese model, where the backbone or the task needs one."""
    asked = context.asked
    user_chose_model = not {"model", "model.name"}.isdisjoint(asked.typed)
    if context.is_static and not user_chose_model:
        _make_siamese(context, "a static table reads each text alone")
    elif context.is_search and not asked.model.is_siamese:
        wants_reranker = (
            user_chose_model or "experiment" in asked.typed or context.start.trained_as == "cross"
        )
        if not wants_reranker:
            _make_siamese(context, "only a siamese model can search")
            log.info("For search, this trains a siamese model. For a reranker, set model=cross.")
        elif min(grades_of(context.datasets[0].train)) > 0:
            log.info(
                "With no negatives, a reranker learns only from random documents. "
                "`sloth mine` finds hard ones."
            )


def _make_siamese(context: Context, reason: str) -> None:
    context.draft.set("model.name", "sbert", reason)
    context.draft["presets.model"] = "sbert"


def choose_backbone_settings(context: Context) -> None:
    """Record the backbone that the run starts from, and decide how much of it is kept and trained."""
    draft = context.draft
    start = context.start
    draft.config["backbone"].pop("static", None)  # it is part of the name by now
    draft["backbone.name"] = start.backbone
    if context.backbone_reason:
        draft.explain("backbone.name", start.backbone, context.backbone_reason)
        log.info(f"The backbone is {start.backbone}: {context.backbone_reason}.")

    is_mostly_embeddings = context.is_static or start.architecture.vocab_size > LARGE_VOCABULARY
    if is_mostly_embeddings and context.asked.objective == "labels":
        draft.choose("backbone.rows_in_use", True, "the data has few of the vocabulary's tokens")
    if start.pooling_for(draft["model.name"]) is None:
        draft["backbone.whole"] = False

    # Comparisons and reports show the preset, so it must be the one that is really trained.
    preset_of_checkpoint = {checkpoint: preset for preset, checkpoint in presets().items()}
    draft["presets.backbone"] = preset_of_checkpoint.get(start.backbone)


def choose_prompts(context: Context) -> None:
    """Give a search model that starts from E5 the prefixes that E5 was trained with."""
    draft = context.draft
    if not context.is_search or draft["model.name"] != "sbert" or draft.version < SINGLE_FIT:
        return
    if context.asked.init_from or any(context.start.side_prompts):
        return
    if E5_CHECKPOINTS.fullmatch(context.start.backbone):
        for key, prompt in E5_PROMPTS.items():
            draft.choose(key, prompt, "E5 was trained with it")


def choose_rows_in_use(context: Context) -> None:
    """Spare the optimiser the word embeddings that a few rows never touch."""
    if context.uses_quick_recipes and context.is_few_shot:
        context.draft.choose("backbone.rows_in_use", True, "the data has few of the vocabulary's tokens")


def choose_frozen_dropout(context: Context) -> None:
    """Turn the dropout of the layers below `backbone.top_layers` off, so that their output can be cached."""
    draft = context.draft
    began_without_the_key = draft.earlier and draft.earlier.get("backbone.frozen_dropout") is None
    if draft["backbone.top_layers"] and not began_without_the_key:
        draft.choose("backbone.frozen_dropout", False, "so that the frozen layers read each row only once")
    if draft["backbone.frozen_dropout"] is None:
        draft.config["backbone"].pop("frozen_dropout", None)


def choose_update(context: Context) -> None:
    """Set `update=true` if the run's data is more rows for a task that the `init_from` model has."""
    if any(dataset.is_update for dataset in context.datasets):
        context.draft.choose("update", True, "the earlier model answers this task, and keeps what it knows")
    elif context.asked.update and context.datasets:
        raise SlothError(
            f"update=true, but this data is not of a task that {context.asked.init_from} answers: its "
            "labels or its columns differ. Leave update out, to start from the encoder alone."
        )


def choose_baselines(context: Context) -> None:
    """Blend a model of the user's own data with baselines, unless they named the model they want."""
    asked = context.asked
    draft = context.draft
    was_blended = any(blend.baselines for blend in context.start.blends.values())
    if draft["update"]:
        may_blend = was_blended or not context.names_a_model
    else:
        may_blend = not context.names_a_model and (was_blended or not asked.init_from)

    if may_blend and asked.dataset.is_users and asked.objective == "labels" and not context.is_search:
        draft.choose("baselines", "blend", "so that the model is no worse than a simple one")
    if was_blended and context.has_labels and not draft["update"]:
        log.info(f"This run is no update of {asked.init_from}, so it takes only that blend's encoder.")


def choose_windows(context: Context) -> None:
    """Decide whether long texts are read in windows. Built-in data sets are cut, as in their papers."""
    if not context.has_labels:
        return
    asked = context.asked
    draft = context.draft
    start_has_windows = context.start.long_texts == "windows"
    lengths = _sequence_lengths(context)

    if asked.dataset.name == "beir":
        # Left open, it trains on each document's start, and a search also reads the passages after it.
        if draft.earlier.get("long_texts") == "cut":
            draft.choose("long_texts", "cut", "the run began with it")
    elif context.is_users and not asked.max_length:
        is_left_to_sloth = not (context.names_a_model or asked.init_from)
        if lengths.max() > context.max_length or start_has_windows or is_left_to_sloth:
            draft.choose("long_texts", "windows", "so that no part of a long text is lost")

    keeps_full_length = context.is_search or context.is_static or context.label_kind.spec.is_pair
    if draft["long_texts"] != "windows" or keeps_full_length:
        return
    if start_has_windows:
        draft.choose("max_length", context.start.max_length, "the earlier model's windows are so long")
    elif context.max_length > SHORT_WINDOW and (lengths > LONG_TEXT_TOKENS).mean() >= LONG_TEXT_SHARE:
        draft.choose("max_length", SHORT_WINDOW, "short windows are read faster")


def _sequence_lengths(context: Context) -> np.ndarray:
    """Return the number of tokens in the longest sequence of each sampled row."""
    joins_pairs = context.label_kind.spec.is_pair and context.draft["model.name"] == "cross"
    reduce = np.sum if joins_pairs else np.max
    lengths = [reduce(counts, axis=1) for counts in context.token_counts.values()]
    return np.concatenate(lengths or [[0]])


def choose_train_windows(context: Context) -> None:
    """Limit the windows that a training step reads of each very long text. Prediction still reads all."""
    if context.draft["long_texts"] != "windows" or not context.is_automatic:
        return
    max_windows = context.asked.recipes["train_windows"]
    mean_length = max(context.mean_lengths().values(), default=0)
    if mean_length > max_windows * SHORT_WINDOW and not context.datasets[0].task.is_pair:
        context.draft.choose("train_windows", max_windows, "all of such long texts would take too long")


def choose_head(context: Context) -> None:
    """Choose the head, which is linear, an MLP or class prototypes, and the pooling that it reads."""
    asked = context.asked
    draft = context.draft
    prototype_reason = None
    if context.needs_hidden_layer:
        _add_hidden_layer(context)
    else:
        prototype_reason = _reason_for_prototypes(context)
    if prototype_reason and not asked.head.has_layers:
        draft.choose("head.prototypes", True, prototype_reason)

    compares_sentence_vectors = prototype_reason and (context.is_few_shot or draft["head.prototypes"])
    if asked.pooling:
        draft.choose("head.pooling", "own", "pooling._target_ names a class")
    elif compares_sentence_vectors and context.start.vector_pooling:
        draft.choose(
            "head.pooling", context.start.vector_pooling, "the backbone makes its sentence vectors so"
        )
    elif draft["backbone.whole"]:
        draft.choose("head.pooling", context.start.head.pooling, "it is the checkpoint's own")
    else:
        draft.choose("head.pooling", "mean", "it suits any backbone")


def _add_hidden_layer(context: Context) -> None:
    draft = context.draft
    recipe = context.asked.recipes["static"]
    draft.set("head.layers", 1, "a static table has no layers of its own")
    draft.config["head"] |= {"width": recipe["width"], "layernorm": True}

    user_chose_loss = context.asked.loss or "label_smoothing" in context.asked.typed
    has_one_class_each = context.label_kind.has_classes and not context.label_kind.has_sets
    if has_one_class_each and not user_chose_loss:
        draft.set("label_smoothing", recipe["label_smoothing"], "a table soon learns its rows by heart")


def _reason_for_prototypes(context: Context) -> str | None:
    """Return why the head should be class prototypes, or None if it should not."""
    asked = context.asked
    if context.is_few_shot:
        log.info(
            f"Few-shot, for {context.train_rows:,} rows: the head starts at each class's mean, and a class's "
            "name counts as one more row of it. For the usual recipe, set few_shot=false."
        )
        return "few rows teach a new head little, so it starts at each class's mean"

    if not context.is_users or not context.can_use_prototypes or asked.backbone.freeze:
        return None
    task = context.datasets[0].task
    if not is_text_classification(task):
        return None
    if asked.init_from:
        return "the earlier model has them"
    has_many_classes = not context.label_kind.has_sets and len(task.classes) >= MANY_CLASSES
    if has_many_classes and asked.few_shot is None:
        return "among many classes, only cosines can tell a text that belongs to none"
    return None

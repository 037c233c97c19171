"""One method for each automatic choice. The rates and epochs that they start from are in conf/config.yaml."""

from dataclasses import replace
from functools import cached_property
from math import ceil

import numpy as np

from sloth.config.settings import DatasetSettings, Settings
from sloth.console import log
from sloth.data.collection import grades_of
from sloth.data.datasets.cutting import cut_down
from sloth.data.datasets.trained_on import TrainedOn
from sloth.data.datasets.unlabelled import MLM_TASK
from sloth.data.examples import Dataset
from sloth.data.labels.kinds import LabelKind, make_label_kind, with_metric
from sloth.data.splits.folds import folds_to_run
from sloth.errors import SlothError
from sloth.models.backbones.architecture import STATIC
from sloth.models.planning.cost import Cost, weights_of
from sloth.models.planning.draft import Draft
from sloth.models.planning.start import FEW_FOR_A_CLASS, MANY_CLASSES, Start, has_few_classes, names_a_model
from sloth.models.planning.updates import repeats_earlier_rows
from sloth.models.store.hub import AUTO, presets
from sloth.runtime.decoding import make_decoder
from sloth.runtime.task_spec import TaskSpec

FEW_ROWS = 1000  # or FEW_FOR_A_CLASS of each class, whichever is more
BASE_WIDTH, SHALLOW = 768, 6  # the rates of narrower backbones were chosen on one of so many layers
LARGE_VOCABULARY = 100_000
# Attention over short windows is much cheaper, and MiniLM learnt on texts of that length.
WINDOW, LONG_TEXT, LONG_SHARE = 128, 256, 0.05
MANY_ROWS, EPOCHS_FOR_MANY = 30_000, 2
MOST_FROZEN_EPOCHS, FROZEN_EVALUATIONS = 200, 8


class Recipes:
    """`datasets` is empty where there is no data to go by."""

    def __init__(self, asked: Settings, datasets: list[Dataset], start: Start, draft: Draft) -> None:
        self.asked, self.datasets, self.start, self.draft = asked, datasets, start.spec, draft
        self.lengths, self.why_this_backbone = start.lengths, start.reason
        self.is_small_update = False
        self.names_a_model = names_a_model(asked)
        self.is_static = start.spec.architecture.model_type == STATIC
        self.has_labels = bool(datasets) and asked.objective == "labels"
        # The named data sets keep the papers' ways.
        self.is_users = self.has_labels and asked.dataset.is_users
        self.is_search = self.has_labels and self.label_kind.has_queries
        self.width, by_width = start.spec.architecture.hidden_size, asked.recipes["by_width"]
        self.for_width = next((row for row in by_width if self.width <= row["up_to"]), by_width[-1])

    @cached_property
    def label_kind(self) -> LabelKind:
        """The first data set's."""
        return make_label_kind(self.datasets[0].task)

    @property
    def is_few_shot(self) -> bool:
        return bool(self.datasets and self.draft["few_shot"])

    def choose_model(self) -> None:
        asked, start, draft = self.asked, self.start, self.draft
        draft.config["backbone"].pop("static", None)
        if self.is_static and {"model", "model.name"}.isdisjoint(asked.typed):
            draft.set("model.name", "sbert", "a static table reads each text alone")
            draft["presets.model"] = "sbert"
        elif self.is_search and not asked.model.is_siamese:
            if start.trained_as != "cross" and {"model", "model.name", "experiment"}.isdisjoint(asked.typed):
                draft.set("model.name", "sbert", "only a siamese model can search")
                draft["presets.model"] = "sbert"
                log.info("For search, this trains a siamese model. For a reranker, set model=cross.")
            elif min(grades_of(self.datasets[0].train)) > 0:
                log.info(
                    "With no negatives, a reranker learns only from random documents. "
                    "`sloth mine` finds hard ones."
                )
        draft["backbone.name"] = start.backbone
        if self.why_this_backbone:
            draft.explain("backbone.name", start.backbone, self.why_this_backbone)
            log.info(f"The backbone is {start.backbone}: {self.why_this_backbone}.")
        is_mostly_words = self.is_static or start.architecture.vocab_size > LARGE_VOCABULARY
        if is_mostly_words and asked.objective == "labels":
            draft.choose("backbone.rows_in_use", True, "the data has few of the vocabulary's tokens")
        draft["backbone.whole"] &= start.pooling_for(draft["model.name"]) is not None
        # Comparisons and reports show the preset, so it must be the one that is really trained.
        draft["presets.backbone"] = {name: preset for preset, name in presets().items()}.get(start.backbone)

    def choose_update(self) -> None:
        """Make the run an update if its rows are more of a task that `init_from` answers already."""
        if any(dataset.is_update for dataset in self.datasets):
            self.draft.choose("update", True, "the earlier model answers this task, and keeps what it knows")
        elif self.asked.update and self.datasets:
            raise SlothError(
                f"update=true, but this data is not of a task that {self.asked.init_from} answers: its "
                "labels or its columns differ. Leave update out, to start from the encoder alone."
            )

    def choose_baselines(self) -> None:
        """Blend a model of the user's own data, unless they have named the model that they want."""
        asked = self.asked
        was_blended = any(blend.baselines for blend in self.start.blends.values())
        is_open = not self.names_a_model and (was_blended or not asked.init_from)
        if self.draft["update"]:
            is_open = was_blended or not self.names_a_model
        if is_open and asked.dataset.is_users and asked.objective == "labels" and not self.is_search:
            self.draft.choose("baselines", "blend", "so that the model is no worse than a simple one")
        if was_blended and self.has_labels and not self.draft["update"]:
            log.info(f"This run is no update of {asked.init_from}, so it takes only that blend's encoder.")

    @property
    def _longest(self) -> int:
        """A model that keeps a checkpoint's modules keeps its length."""
        return (self.start if self.draft["backbone.whole"] else self.start.bare()).max_length

    def choose_windows(self) -> None:
        """Decide whether long texts are read in windows. Built-in data sets are cut, as in their papers."""
        asked, draft = self.asked, self.draft
        if not self.has_labels:
            return
        joins = (is_pair := self.label_kind.spec.is_pair) and draft["model.name"] == "cross"
        lengths = np.concatenate(
            [each.sum(1) if joins else each.max(1) for each in self.lengths.values()] or [[0]]
        )
        if asked.dataset.name == "beir":
            # Left open, it trains on each document's start, and a search also reads the passages after it.
            if draft.earlier.get("long_texts") == "cut":
                draft.choose("long_texts", "cut", "the run began with it")
        elif self.is_users and not asked.max_length:
            is_long = lengths.max() > self._longest
            if is_long or self.start.long_texts == "windows" or not (self.names_a_model or asked.init_from):
                draft.choose("long_texts", "windows", "so that no part of a long text is lost")
        if draft["long_texts"] != "windows" or self.is_search or self.is_static or is_pair:
            return
        if self.start.long_texts == "windows":
            draft.choose("max_length", self.start.max_length, "the earlier model's windows are so long")
        elif self._longest > WINDOW and (lengths > LONG_TEXT).mean() >= LONG_SHARE:
            draft.choose("max_length", WINDOW, "short windows are read faster")

    def choose_metric(self) -> None:
        if self.is_users and len(self.datasets) > 1 and self.asked.metric == "auto":
            self.datasets = list(map(_with_better_metric, self.datasets))
        elif self.is_users:
            task = self.label_kind
            if not (better := task.better_metric(self.datasets[0].train.labels or [])):
                self.draft.choose("metric", "auto", f"this means {task.metric}, the default for such labels")
            elif self.draft.choose("metric", better, "the classes are uneven"):
                log.info(
                    f"The classes are uneven, so the metric is {better}. "
                    f"For {task.metric}, set metric={task.metric}."
                )
        if (metric := self.draft["metric"]) in self.asked.metrics or not self.datasets:
            return
        if not self.has_labels:
            with_metric([MLM_TASK], metric)
            return
        specs = with_metric([each.task for each in self.datasets], metric)
        self.datasets = [replace(each, task=spec) for each, spec in zip(self.datasets, specs, strict=True)]

    def choose_few_shot(self) -> None:
        suits = self.has_labels and all(_has_class_means(each.task) for each in self.datasets)
        if self.datasets and self.asked.few_shot and not suits:
            raise SlothError("few_shot=true is for single texts with classes. Leave it out.")
        keys = self.asked.dataset
        may_be_few = suits and len(self.datasets) == 1 and (keys.is_users or keys.shots)
        if not (may_be_few and self._suits_prototypes):
            return
        train, classes = self.datasets[0].train, len(self.datasets[0].task.classes)
        rows = min(filter(None, (len(train), keys.limit, keys.shots and keys.shots * classes)))
        most = max(FEW_ROWS, FEW_FOR_A_CLASS * classes)
        reason = f"there are {rows:,} rows, and the limit is {most:,}"
        self.draft.choose("few_shot", rows <= most or None, reason)

    @property
    def _suits_prototypes(self) -> bool:
        """Whether the start makes sentence vectors, the task takes logits, and no key forbids them."""
        head, pooling = self.asked.head, self.start.vector_pooling
        is_open = not head.has_layers and head.prototypes is not False and head.pooling in (None, pooling)
        return (
            bool(pooling and make_decoder(self.label_kind.spec).has_standard_head)
            and is_open
            and not (self.asked.pooling or self._has_hidden_layer)
        )

    @property
    def _has_hidden_layer(self) -> bool:
        """A static table has none of its own. Cosines need none."""
        is_open = not any(key.split(".")[0] == "head" for key in self.asked.typed) and not self.asked.few_shot
        are_cosines = self.datasets and not any(
            each.task.classes or not each.task.is_pair for each in self.datasets
        )
        has_none = self.asked.init_from and not self.start.head.layers
        return self.is_static and is_open and bool(self.datasets) and not (are_cosines or has_none)

    def choose_dev(self, inherited: TrainedOn | None, can_cross_validate: bool) -> None:
        """Split the data sets, and cut them to size."""
        draft, keys, given = self.draft, DatasetSettings(**self.draft.config["dataset"]), self.datasets
        self.is_small_update = self._is_small_update(inherited or TrainedOn())
        needs_dev = keys.shots or keys.limit or keys.dev_fraction or self.asked.watches_dev or len(given) > 1
        holds_out = bool(needs_dev) or not (can_cross_validate and self._needs_all_rows)
        if draft.is_outdated or not self.has_labels:  # an outdated run draws the rows that it drew
            inherited = None
        self.datasets = cut_down(given, keys, self.asked.seed, holds_out, inherited, draft.version)
        if self.cross_validates:
            draft.explain("dev set", "cross-validation", "so that none of the few rows is lost to training")
        elif given and (dev := self.datasets[0].dev) and given[0].dev is None:
            draft.explain("dev set", f"{len(dev):,} rows held out", "no dev set was given")

    def _is_small_update(self, inherited: TrainedOn) -> bool:
        """Whether a tenth of the new rows would be too few to compare the earlier model with the new one."""
        if not self.draft["update"] or len(self.datasets) != 1:
            return False
        return len(self.datasets[0].train) <= FEW_ROWS and not repeats_earlier_rows(inherited, self.datasets)

    @property
    def _needs_all_rows(self) -> bool:
        """A static table's folds cost seconds, and a small dev set would pick its epoch by luck."""
        is_table = self.is_static and self.is_users and not self.is_search and len(self.datasets) == 1
        return (
            self.is_few_shot or self.is_small_update or (is_table and len(self.datasets[0].train) <= FEW_ROWS)
        )

    @property
    def cross_validates(self) -> bool:
        has_dev = any(each.dev for each in self.datasets)
        return self._needs_all_rows and not (has_dev or self.asked.trainer.is_distributed)

    @property
    def folds(self) -> int:
        return (
            folds_to_run(self.draft["dataset.folds"], len(self.datasets[0].train))
            if self.cross_validates
            else 0
        )

    @property
    def _is_automatic(self) -> bool:
        """A run of an earlier release that is resumed never is."""
        is_new = not self.asked.init_from or self.draft["baselines"] == "blend"
        return self.is_users and is_new and not (self.names_a_model or self.draft.is_outdated)

    @property
    def _has_few_classes(self) -> bool:
        """Such rows take smaller and gentler steps."""
        return self.is_few_shot and self._is_automatic and has_few_classes(self.datasets[0])

    def choose_train_windows(self) -> None:
        """Prediction reads every window all the same."""
        most = self.asked.recipes["train_windows"]
        is_long = (
            self.draft["long_texts"] == "windows"
            and max(self._mean_lengths().values(), default=0) > most * WINDOW
        )
        if is_long and self._is_automatic and not self.datasets[0].task.is_pair:
            self.draft.choose("train_windows", most, "all of such long texts would take too long")

    def _mean_lengths(self, windows: int | None = None) -> dict[str, float]:
        windows = windows if self.draft["long_texts"] == "windows" else 1
        most = windows and windows * (self.draft["max_length"] or self._longest)
        return {name: float(own.clip(0, most).sum(1).mean()) for name, own in self.lengths.items()}

    def cost(self, speed: float) -> Cost:
        whole, trained = self._mean_lengths(), self._mean_lengths(self.draft["train_windows"])
        train = sum(len(each.train) * whole.get(each.name, 0) for each in self.datasets)
        dev = sum(len(each.dev or ()) * whole.get(each.name, 0) for each in self.datasets)
        share = sum(trained.values()) / max(sum(whole.values()), 1)
        return Cost(train, dev, weights_of(self.start.architecture), speed, share)

    def choose_head(self) -> None:
        asked, draft, reason = self.asked, self.draft, None
        if self._has_hidden_layer:
            recipe = asked.recipes["static"]
            draft.set("head.layers", 1, "a static table has no layers of its own")
            draft.config["head"] |= {"width": recipe["width"], "layernorm": True}
            has_own_loss = asked.loss or "label_smoothing" in asked.typed
            if self.label_kind.has_classes and not (self.label_kind.has_sets or has_own_loss):
                draft.set(
                    "label_smoothing", recipe["label_smoothing"], "a table soon learns its rows by heart"
                )
        elif self.is_few_shot:
            reason = "few rows teach a new head little, so it starts at each class's mean"
            rows = sum(len(each.train) for each in self.datasets)
            log.info(
                f"Few-shot, for {rows:,} rows: the head starts at each class's mean, and a class's name "
                "counts as one more row of it. For the usual recipe, set few_shot=false."
            )
        elif self.is_users and self._suits_prototypes and not asked.backbone.freeze:
            task = self.datasets[0].task
            has_many = not self.label_kind.has_sets and len(task.classes) >= MANY_CLASSES
            if _has_class_means(task) and asked.init_from:
                reason = "the earlier model has them"
            elif _has_class_means(task) and has_many and asked.few_shot is None:
                reason = "among many classes, only cosines can tell a text that belongs to none"
        if reason and not asked.head.has_layers:
            draft.choose("head.prototypes", True, reason)
        if asked.pooling:
            draft.choose("head.pooling", "own", "pooling._target_ names a class")
        elif reason and self.start.vector_pooling and (self.is_few_shot or draft["head.prototypes"]):
            draft.choose(
                "head.pooling", self.start.vector_pooling, "the backbone makes its sentence vectors so"
            )
        elif draft["backbone.whole"]:
            draft.choose("head.pooling", self.start.head.pooling, "it is the checkpoint's own")
        else:
            draft.choose("head.pooling", "mean", "it suits any backbone")

    def choose_oversampling(self) -> None:
        """A cross-encoder has yet to learn to compare texts, and few matches in a batch teach it slowly."""
        has_own_way = self.asked.dataset.class_weights or self.asked.loss
        if has_own_way or not self.is_users or self.draft["model.name"] != "cross":
            return
        is_rare = self.label_kind.match_label is not None and self.label_kind.better_metric(
            self.datasets[0].train.labels or []
        )
        if is_rare and self.draft.choose("dataset.oversample", True, "one class of pairs is rare"):
            log.info(
                "Rows of a rare class are drawn more often. To draw all alike, set dataset.oversample=false."
            )

    def choose_rates(self) -> None:
        asked, recipes, draft = self.asked, self.asked.recipes, self.draft
        is_partial = asked.backbone.freeze or asked.backbone.lora.rank
        if rate := getattr(asked.optimizer, "lr", None):
            if "optim.lr" in asked.typed and asked.optim.lr != rate:
                raise SlothError("optimizer.lr and optim.lr are the same rate. Set only one of them.")
            draft.set("optim.lr", rate, "it is optimizer.lr")
        if asked.backbone.freeze:
            is_linear = not asked.head.has_layers and asked.objective == "labels"
            draft.choose(
                "optim.lr", recipes["frozen"]["linear_lr" if is_linear else "lr"], "only a head learns"
            )
        elif asked.backbone.lora.rank:
            draft.choose("optim.lr", recipes["lora_lr"], "only LoRA's matrices learn")
        elif self.is_static:
            draft.choose("optim.lr", recipes["static"]["lr"], "for a static table")
        elif self.is_few_shot:
            lr = self.for_width["few_shot_lr"] * (recipes["gentler"] if self._has_few_classes else 1)
            draft.choose("optim.lr", lr, f"for few rows and hidden size {self.width}")
        elif self._is_deep_by_choice:
            draft.choose(
                "optim.lr", self._for_model["lr"] * recipes["gentler"], "for a deep, narrow backbone"
            )
        elif (family := self.start.architecture.model_type) in recipes["lr_by_type"]:
            draft.choose("optim.lr", recipes["lr_by_type"][family], f"for a {family} model")
        else:
            draft.choose("optim.lr", self._for_model["lr"], f"for a backbone of hidden size {self.width}")

        if self.is_few_shot:
            draft.choose("optim.head_lr", recipes["few_shot"]["head_lr"], "for few rows")
        elif is_partial or self.is_static:
            draft.choose("optim.head_lr", draft["optim.lr"], "all that learns is new")
        else:
            faster = float(f"{float(draft['optim.lr']) * recipes['head_lr_factor']:.6g}")
            draft.choose("optim.head_lr", faster, "the head is new, so it learns faster than the backbone")

    @property
    def _is_deep_by_choice(self) -> bool:
        is_open = self.is_users and self.asked.backbone.name == AUTO and not self.asked.init_from
        return is_open and self.width < BASE_WIDTH and self.start.architecture.num_hidden_layers > SHALLOW

    @property
    def _for_model(self) -> dict[str, float]:
        """What ranks already gets the gentler recipe."""
        model = self.draft["model.name"]
        return self.for_width["sbert" if self.is_search and self.start.trained_as == model else model]

    def choose_epochs(self, cost: Cost) -> None:
        asked, recipes, draft = self.asked, self.asked.recipes, self.draft
        if asked.trainer.max_epochs or asked.trainer.max_steps:
            return
        rows = [len(each.train) for each in self.datasets]
        epochs, reason = self._for_model["epochs"], f"for a backbone of hidden size {self.width}"
        if recipes["most_epochs"].get(asked.dataset.name, epochs) < epochs:
            epochs, reason = recipes["most_epochs"][asked.dataset.name], f"enough for {asked.dataset.name}"
        if self.is_static:
            steps, recipe = ceil(sum(rows) / asked.batch_size) or 1, recipes["static"]
            epochs, reason = (
                min(recipe["epochs"], max(recipe["most_steps"] // steps, 2)),
                "for a static table",
            )
        elif self._has_few_classes:
            recipe = recipes["few_classes"]
            epochs = 1 + sum(cost.work(self.folds) <= limit for limit in recipe["work_limits"])
            reason = "for few rows of this length"
            if "batch_size" not in asked.typed:
                size = min(max(epochs * rows[0] // recipe["least_steps"], 8), recipe["batch_size"])
                draft.set("batch_size", size, "so that few rows give enough steps")
        elif self.is_few_shot:
            taught = sum(len(each.unlabelled or ()) for each in self.datasets) if asked.teachers else 0
            steps, recipe = ceil((sum(rows) + taught) / asked.batch_size), recipes["few_shot"]
            epochs = max(recipe["epochs"], ceil(recipe["least_steps"] / steps))
            reason = f"for few rows, and at least {recipe['least_steps']} steps"
        elif self.is_users and rows[0] >= MANY_ROWS and epochs > EPOCHS_FOR_MANY:
            epochs, reason = EPOCHS_FOR_MANY, f"enough for {MANY_ROWS:,} rows or more"

        # Such a head reads vectors that were computed once, so its steps cost little. Evaluations do not.
        if asked.backbone.freeze and self.has_labels and not (self.is_search or draft["head.prototypes"]):
            steps = sum(ceil(each / asked.batch_size) for each in rows)
            least = recipes["frozen"]["least_steps"]
            epochs = max(epochs, min(ceil(least / steps), MOST_FROZEN_EPOCHS))
            is_chosen = draft.choose(
                "trainer.max_epochs", epochs, f"a head alone needs about {least:,} steps"
            )
            if is_chosen and asked.trainer.check_val_every_n_epoch == 1 and not draft.is_outdated:
                every = ceil(epochs / FROZEN_EVALUATIONS)
                draft.set("trainer.check_val_every_n_epoch", every, "an evaluation costs more than an epoch")
        else:
            draft.choose("trainer.max_epochs", epochs, reason)


def _has_class_means(task: TaskSpec) -> bool:
    return bool(task.classes) and not task.is_pair


def _with_better_metric(dataset: Dataset) -> Dataset:
    metric = make_label_kind(dataset.task).better_metric(dataset.train.labels or [])
    return replace(dataset, task=replace(dataset.task, metric=metric))

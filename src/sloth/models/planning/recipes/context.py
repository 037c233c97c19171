"""What the automatic choices know about a run, and the draft config that they fill in."""

from functools import cached_property

from sloth.config.legacy.plans import SINGLE_FIT
from sloth.config.settings import Settings
from sloth.data.examples import Dataset
from sloth.data.labels.kinds import LabelKind, make_label_kind
from sloth.data.splits.folds import folds_to_run
from sloth.models.backbones.architecture import STATIC
from sloth.models.planning.draft import Draft
from sloth.models.planning.start import Start, has_few_classes, names_a_model
from sloth.models.store.hub import AUTO
from sloth.runtime.decoding import make_decoder

FEW_ROWS = 1000


class Context:
    """The facts about a run that its automatic choices go by. Some follow from choices already made.

    Args:
        asked: The settings as the user gave them.
        datasets: The data. It is empty for a module that is built without any.
        start: The backbone or model that the run starts from.
        draft: The config that the choices are written to.

    Attributes:
        has_labels: Whether there is data, and the objective is to learn its labels.
        is_users: Whether that data is the user's own. The built-in data sets keep their papers' recipes.
        is_search: Whether the first task is a ranking.
        is_static: Whether the backbone is a static table.
        names_a_model: Whether the user chose any part of the model, and so wants just that model.
        is_small_update: Whether the run is an update with few new rows. `choose_dev_set` sets it.
        withheld: The train rows that the fit leaves out until its last steps. `choose_one_fit` sets them.
    """

    def __init__(self, asked: Settings, datasets: list[Dataset], start: Start, draft: Draft) -> None:
        self.asked = asked
        self.datasets = datasets
        self.start = start.spec
        self.token_counts = start.token_counts
        self.backbone_reason = start.reason
        self.budget_keys = start.keys
        self.draft = draft

        self.has_labels = bool(datasets) and asked.objective == "labels"
        self.is_users = self.has_labels and asked.dataset.is_users
        self.is_search = self.has_labels and self.label_kind.has_queries
        self.is_static = start.spec.architecture.model_type == STATIC
        self.names_a_model = names_a_model(asked)
        self.is_small_update = False
        self.withheld: list[int] = []

    @cached_property
    def label_kind(self) -> LabelKind:
        """The kind of labels that the first data set has."""
        return make_label_kind(self.datasets[0].task)

    @property
    def train_rows(self) -> int:
        """The number of training rows in all data sets."""
        return sum(len(dataset.train) for dataset in self.datasets)

    @property
    def max_length(self) -> int:
        """The most tokens that the model can read at once.

        With `backbone.whole`, that is the checkpoint's own limit, which may be below its architecture's.
        """
        if self.draft["backbone.whole"]:
            return self.start.max_length
        return self.start.bare().max_length

    @property
    def chose_backbone(self) -> bool:
        """Whether sloth chose the backbone for the user's own data."""
        return self.is_users and self.asked.backbone.name == AUTO and not self.asked.init_from

    @property
    def is_few_shot(self) -> bool:
        """Whether the run uses the settings for few-shot learning."""
        return bool(self.datasets and self.draft["few_shot"])

    @property
    def is_automatic(self) -> bool:
        """Whether sloth chooses the model and its settings, since the user gave only their own data.

        It never does for a resumed run of the first releases.
        """
        if not self.is_users or self.names_a_model or self.draft.is_outdated:
            return False
        return not self.asked.init_from or self.draft["baselines"] == "blend"

    @property
    def uses_quick_recipes(self) -> bool:
        """Whether sloth chooses the backbone and its recipe, and the run began after those were shortened."""
        return self.is_automatic and self.chose_backbone and self.draft.version >= SINGLE_FIT

    @property
    def uses_few_classes_recipe(self) -> bool:
        """Whether to use the recipe for few classes: a smaller batch and a lower learning rate."""
        return self.is_few_shot and self.is_automatic and has_few_classes(self.datasets[0])

    @property
    def needs_hidden_layer(self) -> bool:
        """Whether the head should get a hidden layer, because the backbone is a table with no layers."""
        if not self.is_static or not self.datasets:
            return False
        user_chose_head = any(key.split(".")[0] == "head" for key in self.asked.typed) or self.asked.few_shot
        are_all_cosines = all(dataset.task.is_pair and not dataset.task.classes for dataset in self.datasets)
        continues_linear_head = self.asked.init_from and not self.start.head.layers
        return not (user_chose_head or are_all_cosines or continues_linear_head)

    @property
    def can_use_prototypes(self) -> bool:
        """Whether the run can classify texts by their cosine to one prototype vector for each class.

        The starting model must make sentence vectors, and the user's settings must not ask for another head
        or pooling.
        """
        head = self.asked.head
        pooling = self.start.vector_pooling
        if not pooling or not make_decoder(self.label_kind.spec).has_standard_head:
            return False
        if head.has_layers or head.prototypes is False or self.needs_hidden_layer:
            return False
        return head.pooling in (None, pooling) and not self.asked.pooling

    @property
    def needs_all_rows(self) -> bool:
        """Whether the rows are too few to spare any for a dev set."""
        if self.is_few_shot or self.is_small_update:
            return True
        # A static table's folds cost seconds, and a small dev set would pick its epoch by luck.
        is_one_table = self.is_static and self.is_users and not self.is_search and len(self.datasets) == 1
        return is_one_table and self.train_rows <= FEW_ROWS

    @property
    def cross_validates(self) -> bool:
        """Whether the run is scored by cross-validation, in place of a dev set."""
        has_dev = any(dataset.dev for dataset in self.datasets)
        return self.needs_all_rows and not has_dev and not self.asked.trainer.is_distributed

    @property
    def folds(self) -> int:
        """The number of cross-validation folds that the run is expected to train, beside its own fit."""
        if not self.cross_validates or self.withheld:
            return 0
        return folds_to_run(self.draft["dataset.folds"], len(self.datasets[0].train))

    def mean_lengths(self, max_windows: int | None = None) -> dict[str, float]:
        """Compute each data set's mean number of tokens read in a row, with at most `max_windows` a text."""
        if self.draft["long_texts"] != "windows":
            max_windows = 1
        max_tokens = None
        if max_windows is not None:
            window_length = self.draft["max_length"] or self.max_length
            max_tokens = max_windows * window_length
        return {
            name: float(counts.clip(0, max_tokens).sum(1).mean())
            for name, counts in self.token_counts.items()
        }

"""Making the whole model out of the encoder that training has saved."""

from collections.abc import Mapping, Sequence

from sloth.config.settings import Settings
from sloth.data.examples import Dataset
from sloth.data.labels.kinds import kind_named
from sloth.models.store.saved import SavedModel
from sloth.models.store.spec import find_model, read_spec
from sloth.runtime.drift import WordCounts
from sloth.runtime.legibility import Lexicon
from sloth.training.baselines.held_out import HeldOutPredictions
from sloth.training.baselines.selection import Baselines, Selection
from sloth.training.updates.decision import select_update
from sloth.training.updates.earlier_model import EarlierModel


def complete_model(
    tuned: SavedModel,
    held_out: Mapping[str, HeldOutPredictions],
    datasets: Sequence[Dataset],
    baselines: Baselines,
    earlier: EarlierModel | None,
) -> Selection:
    """Select the model to save, and add the word statistics with which it detects nonsense and drift.

    Args:
        tuned: The fine-tuned encoder, with no blends and no calibration.
        held_out: Its predictions for each task's held-out rows.
        datasets: The run's data sets.
        baselines: The run's baselines.
        earlier: The model that the run started from, if it continues any of its tasks.

    Returns:
        The model, in memory. Unless it is the earlier one, it is yet to be calibrated.
    """
    if earlier and baselines.settings.update:
        selection = select_update(earlier, datasets, baselines, tuned, held_out)
    else:
        selection = baselines.select_model(tuned, held_out)

    saved = selection.saved
    saved.spec.awaits_blend = False
    if selection.has_learnt:
        _add_lexicon(saved, datasets, baselines.settings)
    if not selection.is_earlier_model:
        _add_drift_summaries(saved, datasets)
    return selection


def _add_lexicon(saved: SavedModel, datasets: Sequence[Dataset], settings: Settings) -> None:
    if not settings.dataset.is_users or kind_named(datasets[0].task.kind).has_queries:
        return
    texts = [
        text for dataset in datasets for row in dataset.train.texts for text in dataset.task.full_texts(row)
    ]
    earlier_lexicon = None
    if settings.init_from:
        earlier_lexicon = read_spec(find_model(settings.init_from)).lexicon
    saved.spec.lexicon = Lexicon.of(texts, saved.tokenizer, earlier_lexicon)


def _add_drift_summaries(saved: SavedModel, datasets: Sequence[Dataset]) -> None:
    for name in dict.fromkeys(dataset.task.name for dataset in datasets):
        rows = [row for dataset in datasets if dataset.task.name == name for row in dataset.train.texts]
        saved.spec.word_counts[name] = WordCounts.of(rows, saved.task_spec(name).table_fields)

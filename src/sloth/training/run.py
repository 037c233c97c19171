"""One run, from its settings to its folder. Cheap checks come before torch and Lightning are imported."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sloth.console import log
from sloth.datasets.from_settings import as_unlabelled_text
from sloth.errors import SlothError
from sloth.files import check_no_overwrite
from sloth.planning.earlier_defaults import keep_earlier_defaults
from sloth.planning.plan import plan
from sloth.runs.folder import RunFolder
from sloth.runs.provenance import provenance
from sloth.runs.reading import Run
from sloth.settings import Settings

MEMORY_ADVICE = (
    "Halve batch_size and double trainer.accumulate_grad_batches, which gives the same updates; "
    "or set backbone.activation_checkpointing=true; or lower max_length."
)


@dataclass
class Job:
    settings: Settings
    in_memory: dict[str, Any] = field(default_factory=dict)  # splits given from Python in place of files
    in_sweep: bool = False


def run(job: Job, is_writer: bool = True) -> None:
    settings, folder = job.settings, RunFolder(job.settings.output_dir, is_writer)
    # Two jobs of a sweep that come to the same model share a folder: the second waits, and finds it done.
    with folder.locked(wait=job.in_sweep):
        if not settings.resume:
            folder.check_is_free(overwrite=settings.overwrite)
            check_no_overwrite(_inputs(settings), folder.own_files())
        earlier = Run.read(folder.path).config if settings.resume and folder.holds_run else None
        began = earlier if earlier and "provenance" in earlier else None
        settings, loaded = plan(
            settings, job.in_memory, began, can_cross_validate=True, in_sweep=job.in_sweep
        )
        if earlier:
            settings = keep_earlier_defaults(settings, earlier)
        trained = [as_unlabelled_text(loaded)] if settings.objective == "mlm" else loaded
        origin = provenance(settings, trained, began)
        if settings.resume:
            folder.check_can_resume(settings, origin)
            if not (job.in_sweep and folder.status == "finished"):  # a sweep needs only the scores
                folder.check_has_its_model()
            if folder.status == "finished":
                log.info(f"{folder.path} is finished already.")
                return

        folder.check_predictions_are_ours(trained)

        from sloth.lightning.building import from_settings
        from sloth.training.cross_validation import cross_validate
        from sloth.training.hardware import describe_hardware, sharing_the_quota, with_precision
        from sloth.training.results import write_results
        from sloth.training.trainer import RunTrainer, quietly

        with quietly(), sharing_the_quota(settings.trainer):
            module, data = from_settings(settings, loaded)
            began_on = folder.metrics.get("hardware", {}) if began else None
            on_this_machine = with_precision(settings, module.encoder.backbone.width, began_on)
            trainer = RunTrainer(on_this_machine, folder)
            trainer.prepare(module, data)
            # Only now that nothing can refuse the run is an earlier one touched.
            if settings.overwrite:
                folder.clear()
            folder.write_config(settings.as_dict() | {"provenance": origin})
            with _recorded(folder), trainer.tracked():
                folder.update(hardware=describe_hardware(trainer))
                trainer.fit_or_resume(module, data)
                if is_writer:
                    is_unscored = not any(each.dev for each in loaded)
                    has_folds = is_unscored and settings.few_shot and not settings.trainer.is_distributed
                    held = cross_validate(on_this_machine, loaded[0]) if has_folds else None
                    folder.update(train_rows=sum(len(each.train) for each in loaded))
                    write_results(
                        folder, data, str(trainer.strategy.root_device), held, trainer.best_model.untouched
                    )


def _inputs(settings: Settings) -> list[str | Path]:
    keys, models = settings.dataset, [settings.init_from, *settings.teachers]
    files = [keys.path] if keys.name == "beir" else [keys.train, keys.dev, keys.test]
    return [*filter(None, [*files, keys.unlabelled, *models]), Path(settings.backbone.name, "config.json")]


@contextmanager
def _recorded(folder: RunFolder) -> Iterator[None]:
    try:
        folder.update(status="running")
        yield
    except BaseException as error:
        if not is_out_of_memory(error):
            folder.record_end(error)
            raise
        advice = SlothError(f"Out of memory. {MEMORY_ADVICE}")
        advice.__cause__ = error
        folder.record_end(advice)
        raise advice from error


def is_out_of_memory(error: BaseException) -> bool:
    said = isinstance(error, RuntimeError) and any(
        words in str(error)
        for words in (
            "out of memory",
            "can't allocate memory",
            "not enough memory",
            "bad_alloc",
            "Cannot allocate",
        )
    )
    return said or isinstance(error, MemoryError)

"""A fit, from its settings to its run folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any

from sloth.config.settings import Settings
from sloth.console import log
from sloth.data.datasets.from_settings import as_unlabelled_text
from sloth.files import check_no_overwrite
from sloth.models.planning.plan import read_and_plan
from sloth.reports.runs.folder import RunFolder
from sloth.training.process import out_of_memory_explained
from sloth.training.provenance import provenance


@dataclass
class Job:
    settings: Settings
    in_memory: dict[str, Any] = field(default_factory=dict)  # splits given from Python in place of files
    in_sweep: bool = False


def run(job: Job, is_writer: bool = True) -> None:
    """Every process of a run calls this. Only the first one writes."""
    asked, folder, began = job.settings, RunFolder(job.settings.output_dir, is_writer), monotonic()
    # Two jobs of a sweep that come to the same model share a folder: the second waits, and finds it done.
    with folder.locked(wait=job.in_sweep):
        # 1. Read the data, and plan.
        if not asked.resume:
            folder.check_is_free(overwrite=asked.overwrite)
            check_no_overwrite(_inputs(asked), folder.own_files())
        earlier = folder.config_to_resume() if asked.resume else None
        plan = read_and_plan(asked, job.in_memory, earlier=earlier, in_sweep=job.in_sweep)
        settings = plan.settings
        trained = [as_unlabelled_text(plan.datasets)] if settings.objective == "mlm" else plan.datasets
        origin = provenance(settings, trained, earlier)
        if settings.resume:
            folder.check_can_resume(settings, origin, needs_finished_model=not job.in_sweep)
            if folder.status == "finished":
                log.info(f"{folder.path} is finished already.")
                return
        folder.check_predictions_are_ours(trained)

        # Imported only now, so that a mistake in the config or the data does not wait for Lightning.
        from sloth.lightning.building import from_plan
        from sloth.training.baselines.selection import Baselines
        from sloth.training.clock import Clock
        from sloth.training.cross_validation import cross_validate, folds_of
        from sloth.training.hardware import describe_hardware, hardware_arguments, sharing_the_quota
        from sloth.training.progress import introduce
        from sloth.training.results import write_results
        from sloth.training.trainer import RunTrainer, quietly

        with quietly(), sharing_the_quota(settings.trainer):
            # 2. Build the model, its data and a Trainer.
            module, data = from_plan(plan)
            began_on = folder.metrics.get("hardware", {}) if earlier else None
            hardware = hardware_arguments(settings.trainer, module.encoder.backbone.width, began_on)
            trainer = RunTrainer(settings, hardware, folder)
            trainer.prepare(module, data)

            # 3. Fit the baselines, and train. Nothing can refuse the run now, so an earlier one may go.
            if settings.overwrite:
                folder.clear()
            folder.write_config(settings.as_dict() | {"provenance": origin})
            with _recorded(folder), out_of_memory_explained(), trainer.tracked():
                folder.update(status="running", hardware=describe_hardware(trainer))
                introduce(trainer, module, data, plan.seconds(hardware["accelerator"] != "cpu"))
                device, folds, clock = str(trainer.strategy.root_device), folds_of(plan), Clock(plan, began)
                floor = Baselines(plan, data.datasets if is_writer else [], folds, device)
                clock.limit(trainer, len(folds))
                trainer.fit_or_resume(module, data)
                # 4. Blend and score the saved model, and write its pages.
                if is_writer:
                    held = cross_validate(plan, folds, hardware, clock) if folds else None
                    folder.update(train_rows=sum(len(each.train) for each in plan.datasets))
                    write_results(folder, data, device, floor, held, trainer.best_model.untouched)


def _inputs(settings: Settings) -> list[str | Path]:
    keys, models = settings.dataset, [settings.init_from, *settings.teachers]
    files = [keys.path] if keys.name == "beir" else [keys.train, keys.dev, keys.test]
    files += [file for own in keys.of_files.values() for file in (own.train, own.dev, own.test)]
    return [*filter(None, [*files, keys.unlabelled, *models]), Path(settings.backbone.name, "config.json")]


@contextmanager
def _recorded(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        folder.record_end(error)
        raise

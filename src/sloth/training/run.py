"""A fit, from its settings to its run folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

from sloth.config.settings import Settings
from sloth.console import log
from sloth.data.datasets.eval_sets import EvalSet, read_eval_sets
from sloth.data.datasets.unlabelled import as_unlabelled_text
from sloth.errors import SlothError
from sloth.files import check_no_overwrite
from sloth.models.planning.plan import Plan, read_and_plan
from sloth.reports.runs.folder import RunFolder
from sloth.reports.runs.replacing import (
    complete_replacement,
    folder_for_new_run,
    latest_run,
    make_room,
    replacement_of,
)
from sloth.training.process import out_of_memory_explained
from sloth.training.provenance import provenance
from sloth.training.pruning import Paused
from sloth.training.resuming import check_has_model, check_is_unchanged, config_to_repeat, config_to_resume


@dataclass
class Job:
    """A request to train one model.

    Attributes:
        settings: The settings as the user gave them, before any automatic choice.
        in_memory: Splits that were given from Python in place of files, by their names.
        in_sweep: Whether the job is one of a sweep's.
        pause_at: The percentage of its steps after which the job stops, for `prune` to judge it.
    """

    settings: Settings
    in_memory: dict[str, Any] = field(default_factory=dict)
    in_sweep: bool = False
    pause_at: int | None = None


def run(job: Job, is_writer: bool = True) -> None:
    """Plan, train and score a model, and write its run folder. Every process of a run calls this.

    Args:
        job: What to train.
        is_writer: Whether this is the run's first process, the only one that writes.

    Raises:
        SlothError: If the settings, the data or the folder cannot be used, or training fails.
        Interrupted: If a signal stops the run. It can then be resumed.
    """
    started_at = monotonic()
    if job.settings.prune and not job.in_sweep:
        raise SlothError("prune compares the jobs of a sweep. Use it with sloth train -m, or leave it out.")
    output = RunFolder(job.settings.output_dir, is_writer)
    # Two jobs of a sweep that come to the same model share a folder: the second waits, and finds it done.
    with output.locked(wait=job.in_sweep):
        complete_replacement(output)  # an earlier run may have been killed as it moved its files
        if job.settings.resume:
            folder = latest_run(output)
            earlier = config_to_resume(folder)
        else:
            output.check_is_free(overwrite=job.settings.overwrite)
            replaced_files = [*output.own_files(), replacement_of(output).path]
            check_no_overwrite(_input_paths(job.settings), replaced_files)
            folder = folder_for_new_run(output)
            earlier = None

        followed_config = earlier or config_to_repeat(job.settings)
        plan = read_and_plan(job.settings, job.in_memory, earlier=followed_config, in_sweep=job.in_sweep)
        datasets = plan.datasets
        if plan.settings.objective == "mlm":
            datasets = [as_unlabelled_text(datasets)]
        origin = provenance(plan.settings, datasets, followed_config)
        eval_sets = _read_eval_sets(plan)
        output.check_predictions_are_ours([], [eval_set.name for eval_set in eval_sets])

        if job.settings.resume:
            check_is_unchanged(folder, plan.settings, origin)
            is_finished = folder.status == "finished"
            if not (is_finished and job.in_sweep):  # a sweep needs only a finished job's scores
                check_has_model(folder)
            if is_finished:
                log.info(f"{output.path} is finished already.")
                _score_new_eval_sets(folder, plan.settings, eval_sets)
                return
        output.check_predictions_are_ours(datasets)

        _train(
            plan,
            folder,
            origin,
            eval_sets,
            is_resumed=earlier is not None,
            started_at=started_at,
            pause_at=_milestone_for(job, plan),
        )
        complete_replacement(output)


def _train(
    plan: Plan,
    folder: RunFolder,
    origin: dict[str, Any],
    eval_sets: Sequence[EvalSet],
    *,
    is_resumed: bool,
    started_at: float,
    pause_at: int | None,
) -> None:
    """Build the model, fit it and its baselines, and write the results to `folder`."""
    # Imported only now, so that a mistake in the config or the data does not wait for Lightning.
    from sloth.lightning.building import from_plan
    from sloth.models.frozen_cache import sharing_frozen_outputs
    from sloth.training.baselines.selection import Baselines
    from sloth.training.clock import Clock
    from sloth.training.cross_validation import cross_validate, folds_of
    from sloth.training.final_stretch import withhold_rows
    from sloth.training.hardware import describe_hardware, hardware_arguments, sharing_the_quota
    from sloth.training.pausing import PauseAtMilestone
    from sloth.training.progress import introduce
    from sloth.training.results import write_results
    from sloth.training.trainer import RunTrainer, quietly

    settings = plan.settings
    with quietly(), sharing_the_quota(settings.trainer), sharing_frozen_outputs():
        module, data = from_plan(plan)
        earlier_hardware = None
        if is_resumed:
            earlier_hardware = folder.metrics.get("hardware", {})
        hardware = hardware_arguments(settings.trainer, module.encoder.backbone.width, earlier_hardware)
        trainer = RunTrainer(settings, hardware, folder)
        if pause_at:
            trainer.callbacks.append(PauseAtMilestone(pause_at))  # type: ignore[attr-defined]
        final_stretch = None
        if plan.withheld:
            final_stretch = withhold_rows(plan, trainer, data)
        trainer.prepare(module, data)

        # Nothing can refuse the run now, so it may write.
        if settings.overwrite:
            make_room(RunFolder(folder.final_path, folder.is_writer), folder)
        folder.write_config(settings.as_dict() | {"provenance": origin})
        with _recording_errors(folder), out_of_memory_explained(), trainer.tracked():
            folder.update(status="running", hardware=describe_hardware(trainer))
            has_gpu = hardware["accelerator"] != "cpu"
            introduce(trainer, module, data, plan.seconds(has_gpu))
            device = str(trainer.strategy.root_device)
            folds = folds_of(plan)
            clock = Clock(plan, started_at)

            # Only the first process fits baselines, because only it writes the model.
            fit_baselines = partial(Baselines, plan, data.datasets if folder.is_writer else [], folds, device)
            baselines = None
            if not pause_at:  # a job that may be stopped puts them off
                baselines = fit_baselines()
            clock.limit(trainer, 0 if final_stretch else len(folds))
            if folder.is_writer:
                module.trained_on.write_to_run(folder.path)
            trainer.fit_or_resume(module, data)
            if not folder.is_writer:
                return
            module.trained_on.write_to_run(folder.path)  # with any rows that only the batches have shown

            baselines = baselines or fit_baselines()
            held_out = None
            if final_stretch:
                held_out = final_stretch.held_out
            elif folds:
                held_out = cross_validate(plan, folds, hardware, clock)
            folder.update(train_rows=sum(len(dataset.train) for dataset in plan.datasets))
            write_results(folder, data, device, baselines, held_out, trainer.best_model.untouched, eval_sets)


def _milestone_for(job: Job, plan: Plan) -> int | None:
    """Return the milestone at which a job pauses, unless it has no dev set to be judged on."""
    if job.pause_at and not any(dataset.dev for dataset in plan.datasets):
        log.warning(
            "prune cannot stop this job, because it trains on every row and so has no dev score before its "
            "end. Set dataset.dev or dataset.dev_fraction."
        )
        return None
    return job.pause_at


def _read_eval_sets(plan: Plan) -> list[EvalSet]:
    settings = plan.settings
    if settings.dataset.eval and settings.objective == "mlm":
        raise SlothError(
            "dataset.eval: a model that is only pre-trained has no answers to score. "
            "Give the sets to the run that fine-tunes it."
        )
    tasks = [dataset.task for dataset in plan.datasets]
    return read_eval_sets(settings.dataset, tasks, settings.model.is_siamese)


def _score_new_eval_sets(folder: RunFolder, settings: Settings, eval_sets: Sequence[EvalSet]) -> None:
    """Score a finished run on the sets that it has no scores for, or whose rows have changed."""
    checksums = folder.metrics.get("eval_checksums", {})
    new_sets = [eval_set for eval_set in eval_sets if checksums.get(eval_set.name) != eval_set.checksum()]
    if new_sets and folder.is_writer:
        from sloth.training.eval_sets import add_eval_sets

        check_has_model(folder)
        add_eval_sets(folder, settings, new_sets)


def _input_paths(settings: Settings) -> list[str | Path]:
    """List the files and model folders that a run reads."""
    dataset = settings.dataset
    paths = [dataset.train, dataset.dev, dataset.test]
    if dataset.name == "beir":
        paths = [dataset.path]
    for files in dataset.of_files.values():
        paths += [files.train, files.dev, files.test]
    paths += [dataset.unlabelled, *dataset.eval.values(), settings.init_from, *settings.teachers]
    return [*filter(None, paths), Path(settings.backbone.name, "config.json")]


@contextmanager
def _recording_errors(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except Paused:
        pass  # which is no error, and is recorded already
    except BaseException as error:
        folder.record_end(error)
        raise

"""One run, from its settings to its folder. Cheap checks come before torch and Lightning are imported."""

from dataclasses import dataclass, field
from typing import Any

from sloth.console import notice
from sloth.data.loading import as_unlabelled_text, load_datasets
from sloth.errors import SlothError
from sloth.runs.earlier_defaults import keep_earlier_defaults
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

    def run(self) -> None:
        settings, folder = self.settings, RunFolder(self.settings.output_dir)
        # Two jobs of a sweep that come to the same model share a folder: the second waits, and finds it done.
        with folder.locked(wait=self.in_sweep):
            if not settings.resume:
                folder.check_is_free(overwrite=settings.overwrite)
            try:
                self._train(folder)
            except Exception as error:
                if self.in_sweep:
                    record_failed_start(folder, settings.as_dict(), error)
                raise

    def _train(self, folder: RunFolder) -> None:
        settings = self.settings
        if settings.resume and (folder.path / "metrics.json").is_file():
            settings = keep_earlier_defaults(settings, Run.read(folder.path).config)
        datasets = load_datasets(settings.dataset, self.in_memory)
        if settings.objective == "mlm":
            datasets = [as_unlabelled_text(datasets)]
        origin = provenance(settings, datasets)
        if settings.resume:
            folder.check_can_resume(settings, origin["data"])
            if folder.status == "finished":
                notice(f"{folder.path} is finished already.")
                return

        from sloth.training.session import Session

        session = Session(settings, datasets, folder)
        # Only now that nothing can refuse the run is an earlier one touched.
        if settings.overwrite:
            folder.clear()
        try:
            folder.write_config(settings.as_dict() | {"provenance": origin})
            folder.update(status="running")
            session.run()
        except BaseException as error:
            if is_out_of_memory(error):
                advice = SlothError(f"Out of memory. {MEMORY_ADVICE}")
                advice.__cause__ = error
                folder.record_end(advice)
                raise advice from error
            folder.record_end(error)
            raise


def record_failed_start(folder: RunFolder, config: dict[str, Any], error: BaseException) -> None:
    """A sweep must show a job that never trained, but not at the cost of an earlier attempt's record."""
    if not folder.path.joinpath("config.yaml").exists():
        folder.write_config(config)
        folder.record_end(error)


def is_out_of_memory(error: BaseException) -> bool:
    said = isinstance(error, RuntimeError) and any(
        words in str(error)
        for words in ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
    )
    return said or isinstance(error, MemoryError)

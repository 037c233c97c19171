"""history.csv: what the module logs. Unlike CSVLogger's file, it goes back with a resumed run."""

from contextlib import suppress
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.loggers import Logger

from sloth.errors import SlothError
from sloth.lightning.scoring import by_name
from sloth.runs.folder import RunFolder
from sloth.tables import write_table
from sloth.training.timetable import Timetable


class History(Logger, pl.Callback):
    """A callback too, so that checkpoints hold its rows."""

    name, version = "history", None

    def __init__(self, folder: RunFolder, timetable: Timetable) -> None:
        super().__init__()
        self.folder, self.timetable = folder, timetable
        self.rows: list[dict[str, float]] = []

    @property
    def save_dir(self) -> str:
        return str(self.folder.path)

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """config.yaml has them."""

    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        # Lightning logs in fp32, whose further digits are noise.
        values = {name: float(f"{value:.7g}") for name, value in metrics.items() if name != "epoch"}
        scores = {name: value for name, value in values.items() if name.startswith(("dev/", "train/"))}
        others = {name: value for name, value in values.items() if name not in scores}
        self.rows += [self.timetable.now() | row for row in (others, scores) if row]
        if scores:
            self.write()

    def on_sanity_check_end(self, trainer: pl.Trainer, module: Any) -> None:
        for logger in trainer.loggers if module.scores else []:  # of the starting point
            logger.log_metrics(by_name(module.scores), step=0)

    def on_save_checkpoint(self, *_: Any) -> None:
        self.write()

    def finalize(self, status: str) -> None:
        with suppress(SlothError):  # it must not hide why the run ended
            self.write()

    def write(self) -> None:
        if self.folder.is_writer and self.rows:
            columns = list(dict.fromkeys(name for row in self.rows for name in row))
            cells = ([row.get(name) for name in columns] for row in self.rows)
            write_table(self.folder.path / "history.csv", columns, cells)

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows = state["rows"]

"""A module and its data, from the keys of a run."""

from pathlib import Path
from typing import Any

from sloth.config.composing import compose_settings
from sloth.config.instantiating import find_class
from sloth.config.overrides import as_overrides, split_sources
from sloth.config.settings import ModuleSettings
from sloth.console import log
from sloth.errors import as_fit_argument, options_spelled
from sloth.lightning.assembly import check_survives_saving
from sloth.lightning.data import SlothDataModule
from sloth.lightning.module import MODULES, SlothModule
from sloth.models.planning.plan import Plan, read_and_plan

KEYS_OF_A_RUN = (
    "trainer",
    "callbacks",
    "loggers",
    "wandb",
    "checkpoint",
    "output_dir",
    "resume",
    "overwrite",
)


@options_spelled(as_fit_argument)
def build(
    train: Any = None, dev: Any = None, test: Any = None, *, unlabelled: Any = None, **config: Any
) -> tuple[SlothModule, SlothDataModule]:
    """The module and the data that `sloth.fit` would train, given the same arguments."""
    files, in_memory = split_sources(train, dev, test, unlabelled)
    settings = compose_settings(files + as_overrides(config))
    unused = [key for key in settings.typed if key.startswith(KEYS_OF_A_RUN) and "gradient_clip" not in key]
    if unused:
        log.info(f"build makes no Trainer and no run folder, so it does not use {', '.join(unused)}.")
    return from_plan(read_and_plan(settings, in_memory, can_cross_validate=False))


def from_plan(plan: Plan) -> tuple[SlothModule, SlothDataModule]:
    settings = plan.settings
    data = SlothDataModule(
        settings.dataset.model_dump(), **settings.model_dump(include={"batch_size", "objective", "seed"})
    )
    data.loaded, data.names_classes = plan.datasets, bool(settings.few_shot)
    kind, arguments = MODULES[settings.model.name], dict[str, Any]()
    if own := settings.module:
        kind, arguments = find_class(own, "module", kind), own.arguments
    module = kind(
        data.tasks,
        **settings.model_dump(include=ModuleSettings.model_fields.keys() - {"model"}),
        gradient_clip_val=settings.trainer.gradient_clip_val or 0.0,
        gradient_clip_algorithm=settings.trainer.gradient_clip_algorithm,
        trust_code=settings.trust_code,
        rename=settings.dataset.rename,
        _inherited=plan.inherited,
        **arguments,
    )
    if own:
        module.hparams.update(arguments)
        check_survives_saving(module, module.as_saved(Path()))  # now, and not after the fit
    data.attach(module)
    return module, data

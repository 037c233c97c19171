"""Building a module and its DataModule from the keys of a run."""

from pathlib import Path
from typing import Any

from sloth.config.composing import compose_settings
from sloth.config.instantiating import constructor_errors_explained, find_class
from sloth.config.keywords import as_overrides, split_sources
from sloth.config.settings import ModuleSettings, Settings
from sloth.console import log
from sloth.errors import SlothError, as_fit_argument, options_spelled
from sloth.lightning.data import SlothDataModule
from sloth.lightning.module import SlothModule
from sloth.lightning.own_forward import check_survives_saving
from sloth.models.planning.plan import Plan, read_and_plan

# These configure the Trainer and the run folder, and `build` makes neither.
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
    """Build the module and the DataModule that `sloth.fit` would train, given the same arguments.

    Unlike the classes' own constructors, it makes the choices that depend on the data, such as the backbone
    for its language.

    Args:
        train: The rows to train on: a file, a DataFrame, or a list. Leave it out for a named `dataset`.
        dev: The rows to validate on. By default they are held out of `train`.
        test: The rows to test or predict.
        unlabelled: Further rows without labels, for `aux="distill"` or `objective="mlm"`.
        **config: The keys and presets of `sloth train`, such as `model="sbert"` or `optim={"lr": 3e-5}`.

    Returns:
        The module and its DataModule, ready for any Trainer.

    Raises:
        SlothError: If a key is unknown or invalid, or if the data cannot be read.

    Example:
        >>> module, data = build(model="sbert", dataset="sts", reg="smart")
        >>> pl.Trainer(max_epochs=3).fit(module, datamodule=data)
    """
    files, in_memory = split_sources(train, dev, test, unlabelled)
    settings = compose_settings(files + as_overrides(config))
    unused = [key for key in settings.typed if key.startswith(KEYS_OF_A_RUN) and "gradient_clip" not in key]
    if unused:
        log.info(f"build makes no Trainer and no run folder, so it does not use {', '.join(unused)}.")
    return from_plan(read_and_plan(settings, in_memory, can_cross_validate=False))


def from_plan(plan: Plan) -> tuple[SlothModule, SlothDataModule]:
    """Build the classes that `model._target_` and `dataset._target_` name, and connect the two."""
    data = _build_datamodule(plan)
    module = _build_module(plan, data.tasks)
    data.connect(module.collator, module.trained_on)
    return module, data


def _build_datamodule(plan: Plan) -> SlothDataModule:
    settings = plan.settings
    key = "datamodule" if settings.datamodule else "dataset"
    component = settings.datamodule or settings.dataset.component
    datamodule_class = find_class(component, key, SlothDataModule)
    with constructor_errors_explained(component, key):
        data = datamodule_class(
            settings.dataset.model_dump(),
            batch_size=settings.batch_size,
            objective=settings.objective,
            seed=settings.seed,
            **component.arguments,
        )
    data.use_datasets(plan.datasets, adds_class_names=bool(settings.few_shot))
    return data


def _build_module(plan: Plan, tasks: list[dict[str, Any]]) -> SlothModule:
    settings = plan.settings
    own_arguments = settings.module.arguments if settings.module else {}
    module = _module_class(settings)(
        tasks,
        **settings.model_dump(include=ModuleSettings.model_fields.keys() - {"model"}),
        gradient_clip_val=settings.trainer.gradient_clip_val or 0.0,
        gradient_clip_algorithm=settings.trainer.gradient_clip_algorithm,
        trust_code=settings.trust_code,
        rename=settings.dataset.rename,
        _inherited=plan.inherited,
        **own_arguments,
    )
    if settings.module or settings.model.target:
        module.hparams.update(own_arguments)
        check_survives_saving(module, module.as_saved(Path()))  # now, and not after the fit
    return module


def _module_class(settings: Settings) -> Any:
    """Return the model's class, or the user's subclass of it that `module._target_` names."""
    model = settings.model
    module_class = find_class(model.component, "model", SlothModule)
    if getattr(module_class, "model_name", None) != model.name:
        raise SlothError(
            f"model._target_: {model.component.target} is not a class for model={model.name}. "
            "Name a subclass of that model's module, or choose the other model."
        )
    if settings.module:
        return find_class(settings.module, "module", module_class)
    return module_class

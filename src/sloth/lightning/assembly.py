"""Building a module's loss terms, and refusing parts that do not go together."""

from sloth.config.instantiating import instantiate
from sloth.config.settings import ModuleSettings
from sloth.errors import SlothError, suggest
from sloth.losses import Term
from sloth.models.encoders import Encoder
from sloth.models.heads import PrototypeHead


def make_terms(settings: ModuleSettings) -> dict[str, Term]:
    """Build the regularisers (`reg`) and auxiliary losses (`aux`), by name and in the config's order."""
    terms: dict[str, Term] = {}
    for key, term_settings in settings.terms.items():
        name = key.partition(".")[2]
        if name in terms:
            raise SlothError(f"Two loss terms are named {name}. Rename {key}.")
        term = instantiate(term_settings, key, Term)
        term.weight = term_settings.weight
        term.check_order(list(terms.values()))
        terms[name] = term
    return terms


def check_classes(settings: ModuleSettings, is_stored: bool) -> None:
    """Import the classes that the settings name, or, if a checkpoint named them, check that they are trusted.

    A class that the caller has named is imported early, so that `init_from` may then name it without trust.
    """
    for key, component in settings.components.items():
        if is_stored:
            component.check_is_trusted("The checkpoint")
        else:
            component.resolve(key)


def check_tasks(settings: ModuleSettings, encoder: Encoder, terms: dict[str, Term]) -> None:
    """Raise `SlothError` if a setting asks for a kind of task that the module does not have."""
    for name in settings.optim.task_lr:
        if name not in encoder.tasks:
            hint = suggest(name, encoder.tasks)
            raise SlothError(f"optim.task_lr.{name}: this run has no such task. {hint}")
    for name in terms:
        if name == "total" or name in encoder.tasks:
            raise SlothError(f"A loss term cannot be named {name}: loss/{name} is logged already.")

    has_prototypes = any(isinstance(head, PrototypeHead) for head in encoder.heads.values())
    if settings.head.prototypes and not has_prototypes:
        raise SlothError("head.prototypes=true needs single texts with classes, and this run has none.")

    _check_ranking(settings, encoder)

    has_symmetric_task = any(task.spec.symmetric for task in encoder.tasks.values())
    if (settings.pairs.swap or settings.pairs.both_orders) and not has_symmetric_task:
        raise SlothError(
            "pairs.swap and pairs.both_orders need pairs whose order does not matter, and this run has none. "
            "For your own file, say so with dataset.symmetric=true."
        )


def _check_ranking(settings: ModuleSettings, encoder: Encoder) -> None:
    keys = list(settings.ranking.model_dump(exclude_none=True))
    has_ranking = any(task.has_queries for task in encoder.tasks.values())
    is_siamese = settings.model.is_siamese
    if keys and not has_ranking:
        raise SlothError(f"ranking.{keys[0]} needs a ranking task. For a file, set dataset.kind=ranking.")
    if not is_siamese and any(key.endswith("prompt") for key in keys):
        raise SlothError("Prompts are for model=sbert, which reads a query and a document apart.")
    if has_ranking and is_siamese and encoder.frozen and not settings.head.layers:
        raise SlothError(
            "A frozen siamese ranker has nothing to learn. Add head.layers=1, or use backbone.lora.rank."
        )


def check_all_are_taught(settings: ModuleSettings, encoder: Encoder, terms: dict[str, Term]) -> None:
    """Raise `SlothError` if no loss would train some task. Call it once the terms are set up."""
    if settings.task_weight:
        return
    for name, task in encoder.tasks.items():
        if not any(terms[aux].applies_to(task) for aux in settings.aux):
            raise SlothError(
                f"With task_weight=0 and no aux loss for it, nothing would teach the task {name}."
            )

from typing import Any


def scored_choices(ensemble: Any, estimates: Any) -> Any:  # SHIM
    return ensemble.task.scored_choices(estimates, ensemble.threshold)

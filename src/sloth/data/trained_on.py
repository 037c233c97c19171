from sloth.datasets.trained_on import FILE, TrainedOn, can_stand_for  # noqa: F401  # SHIM

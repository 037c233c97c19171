from sloth.evaluation.robustness import NOISES  # noqa: F401  # SHIM

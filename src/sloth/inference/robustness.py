from sloth.evaluation.robustness import scorers_under_noise  # noqa: F401  # SHIM

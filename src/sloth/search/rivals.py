from sloth.search.distractors import with_distractors as among_rivals  # noqa: F401  # SHIM

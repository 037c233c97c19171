"""The imports of the fork server from which a sweep's jobs start. Importing this module does them."""

import gc
from importlib import import_module

PRELOADED = [
    "sloth.training.trainer",
    "sloth.training.results",
    "sloth.training.worker",
    "torch._dynamo",  # which torch's optimisers import on first use, and which takes seconds
    "wandb",
    "pandas",  # which W&B's tables import
    "sklearn.linear_model",  # for the baselines
    "joblib",  # a fork inherits its parent's start method, which under joblib's launcher is joblib's own
]

# The imports make millions of objects that are never freed. Searching them for garbage would take seconds:
# now, in every job, and when the server exits.
gc.disable()
try:
    for name in PRELOADED:
        import_module(name)
finally:
    gc.freeze()
    gc.enable()

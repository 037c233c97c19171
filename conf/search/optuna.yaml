# @package _global_
# A hyperparameter search in which Optuna maximises the overall dev score. Use it with -m.
# It needs the `optuna` extra.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    direction: maximize
    n_trials: 20
    n_jobs: 1
    sampler:
      seed: 0         # Repeating the command then proposes the same trials, and skips the finished ones.

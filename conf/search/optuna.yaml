# @package _global_
# With -m: let Optuna maximise the overall dev score. Needs the `optuna` extra.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    direction: maximize
    n_trials: 20
    n_jobs: 1
    sampler:
      seed: 0         # so that the same command proposes, and skips, the same trials again

# @package _global_
# One epoch on the CPU, with anomaly detection and without W&B. The other debug presets build on it.
trainer:
  max_epochs: 1
  accelerator: cpu
  devices: 1
  strategy: auto
  detect_anomaly: true
  log_every_n_steps: 1

wandb:
  mode: disabled

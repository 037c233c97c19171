presets:
  model: cross
  backbone: minilm
  dataset: sample
  head: linear
  reg: none
  aux: none
  experiment: null
model:
  name: cross
backbone:
  name: tiny
  freeze: false
  dropout: null
  activation_checkpointing: false
dataset:
  name: sample
  limit: 8
  sampling: proportional
  class_weights: false
  weights:
    sentiment: 1.0
    paraphrase: 1.0
    similarity: 1.0
head:
  layers: 0
  width: null
  dropout: 0.1
  layernorm: false
  pooling: pooler
  pair: auto
reg: {}
aux: {}
objective: labels
task_weight: 1.0
pairs:
  swap: false
  both_orders: false
optim:
  lr: 0.001
  head_lr: 0.001
  task_lr: {}
  layer_decay: 1.0
  weight_decay: 0.01
  warmup: 0.1
  schedule: linear
  halve_after: null
  stop_after: null
trainer:
  max_epochs: null
  max_steps: 4
  max_time: null
  accelerator: cpu
  devices: 1
  num_nodes: 1
  strategy: auto
  precision: auto
  accumulate_grad_batches: 1
  gradient_clip_val: 1.0
  gradient_clip_algorithm: norm
  val_check_interval: 2
  check_val_every_n_epoch: 1
  limit_train_batches: 1.0
  limit_val_batches: 1.0
  num_sanity_val_steps: 0
  fast_dev_run: false
  log_every_n_steps: 10
  enable_progress_bar: true
  enable_checkpointing: true
  enable_model_summary: false
  deterministic: null
  detect_anomaly: false
  profiler: null
batch_size: 8
max_length: null
seed: 0
init_from: start
output_dir: run
resume: false
overwrite: false
checkpoint:
  every_n_steps: 500
wandb:
  mode: disabled
  project: sloth
  entity: null
  group: null
  name: null
  tags: []
  log_tables: true
  log_model: false
provenance:
  versions:
    python: 3.11.7
    sloth: 0.1.0
    torch: 2.13.0+cpu
    pytorch-lightning: 2.6.6
    torchmetrics: 1.9.0
    tokenizers: 0.23.3
    numpy: 2.4.6
  commit: 337c8019d3fb-dirty
  data:
    sentiment-train.csv: 2436dd32ff92407c94db16f4382242764fbb68aa
    sentiment-dev.csv: 0b316db3ea16e848b79b19851816b79330537127
    paraphrase-train.csv: 27da232891ff9d650b76057426cce27918fcabad
    paraphrase-dev.csv: b4bd1efa7009ec356bac75420b3c227aa5066224
    similarity-train.csv: 1b10727c792cb0cb4a3a5ee72888586b9233960e
    similarity-dev.csv: f7e194499c393e869570c431ab0996e0d56ac205
  init_from_setting: a92ae961

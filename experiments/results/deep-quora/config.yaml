presets:
  model: cross
  backbone: null
  dataset: quora
  head: linear
  reg: none
  aux: none
  experiment: deep_quora
model:
  name: cross
backbone:
  name: sentence-transformers/all-MiniLM-L12-v2
  freeze: false
  dropout: null
  activation_checkpointing: false
  whole: false
  lora:
    rank: 0
    alpha: null
dataset:
  name: quora
  limit: null
  sampling: proportional
  class_weights: false
  oversample: null
  weights:
    quora: 1.0
  shots: null
  unlabelled: null
head:
  layers: 0
  width: null
  dropout: 0.1
  layernorm: false
  pooling: cls
  pair: auto
  prototypes: null
reg: {}
aux: {}
task_weight: 1.0
pairs:
  swap: true
  both_orders: false
ranking:
  negatives: null
  scale: null
  chunk_size: null
  query_prompt: null
  document_prompt: null
  dev_documents: null
optim:
  lr: 0.00015
  head_lr: 0.0015
  task_lr: {}
  layer_decay: 1.0
  weight_decay: 0.01
  warmup: 0.1
  schedule: linear
  halve_after: null
  stop_after: null
max_length: null
seed: 0
init_from: null
objective: labels
metric: auto
few_shot: null
batch_size: 64
trainer:
  max_epochs: 1
  max_steps: null
  max_time: null
  accelerator: auto
  devices: 1
  num_nodes: 1
  strategy: auto
  precision: auto
  accumulate_grad_batches: 1
  gradient_clip_val: 1.0
  gradient_clip_algorithm: norm
  val_check_interval: 1.0
  check_val_every_n_epoch: 1
  limit_train_batches: 1.0
  limit_val_batches: 0.1
  num_sanity_val_steps: 0
  fast_dev_run: false
  log_every_n_steps: 10
  enable_progress_bar: true
  enable_checkpointing: true
  enable_model_summary: false
  deterministic: null
  detect_anomaly: false
  profiler: null
callbacks: {}
loggers: {}
output_dir: runs/deep-quora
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
    scikit-learn: 1.9.1
    tokenizers: 0.23.3
    numpy: 2.4.6
  commit: b72aa08d02dc
  data:
    quora-train.csv: 0386a605653c18c6b1636a1c7f3b6f0f4139b098
    quora-dev.csv: de7cfa32428fd470b93f778fccc45a619e01336f
  backbone_revision: a50ef00143b4d5391434df20ae11632588ac25be

presets:
  model: cross
  backbone: null
  dataset: cfimdb
  head: linear
  reg: none
  aux: none
  experiment: modern_cfimdb
model:
  name: cross
backbone:
  name: answerdotai/ModernBERT-large
  freeze: false
  dropout: null
  activation_checkpointing: false
  whole: false
  top_layers: 12
  frozen_dropout: true
  lora:
    rank: 0
    alpha: null
dataset:
  name: cfimdb
  limit: null
  sampling: proportional
  class_weights: false
  oversample: null
  weights:
    cfimdb: 1.0
  shots: null
  unlabelled: null
head:
  layers: 0
  width: null
  dropout: 0.1
  layernorm: false
  pooling: mean
  pair: auto
  prototypes: null
reg: {}
aux: {}
task_weight: 1.0
pairs:
  swap: false
  both_orders: false
ranking:
  negatives: null
  scale: null
  chunk_size: null
  query_prompt: null
  document_prompt: null
  dev_documents: null
optim:
  lr: 5.0e-05
  head_lr: 0.0005
  task_lr: {}
  layer_decay: 0.95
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
batch_size: 4
trainer:
  max_epochs: 1
  max_steps: null
  max_time: null
  accelerator: auto
  devices: 1
  num_nodes: 1
  strategy: auto
  precision: bf16-mixed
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
output_dir: runs/modern-cfimdb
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
  commit: be5e81223476
  data:
    ids-cfimdb-train.csv: cd57bcbd2f7214ea6dd1783d3e885d324b1f478d
    ids-cfimdb-dev.csv: 8a0f5dcf3d40189b96c801a12cd79bf8003e61de
    ids-cfimdb-test-student.csv: 1e789c709b3ca0511f027a309b6d8bd21cde41b2
  backbone_revision: 45bb4654a4d5aaff24dd11d4781fa46d39bf8c13

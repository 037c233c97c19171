presets:
  model: cross
  backbone: null
  dataset: sts
  head: linear
  reg: none
  aux: none
  experiment: untaught_sts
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
  name: sts
  limit: null
  sampling: proportional
  class_weights: false
  oversample: null
  weights:
    sts: 1.0
  shots: null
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
  lr: 0.00012
  head_lr: 0.0012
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
batch_size: 32
trainer:
  max_epochs: 3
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
callbacks: {}
loggers: {}
output_dir: runs/untaught-sts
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
  commit: 3178f7ab81ff
  data:
    sts-train.csv: 12b17760e7795fee35aeeabc290d5651de02622a
    sts-dev.csv: 9392860e584717976b8d817cc40c9e6ceeec27e0
    sts-test-student.csv: 25f0cf8fafdd1f82b9e2bb460c708af34341ce60
  backbone_revision: a50ef00143b4d5391434df20ae11632588ac25be

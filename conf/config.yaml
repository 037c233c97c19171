# Every key of `sloth train`, with its default. Change one with KEY=VALUE, as in optim.lr=3e-5.
# Each folder beside this file is a group of presets. Choose one with GROUP=NAME, as in model=sbert.
# A preset may add keys: those for reading your own file are in dataset/file.yaml.
defaults:
  - _self_
  - model: cross
  - backbone: auto
  - dataset: sample
  - head: linear
  - reg: none
  - aux: none
  - saved_run: null   # filled in by --config-path RUN
  - trainer: null
  - experiment: null
  - debug: null
  - search: null
  - override hydra/job_logging: disabled
  - override hydra/hydra_logging: none

backbone:
  # Train only the head, and leave the backbone as it is.
  freeze: false
  # Train only this many layers, counted from the top. null trains the whole backbone.
  top_layers: null
  # Keep the dropout of the layers below top_layers. They then run in every step, and not just once.
  # null means false.
  frozen_dropout: null
  # The backbone's dropout. null keeps the checkpoint's value.
  dropout: null
  # Save memory on long texts, at the cost of a second forward pass.
  activation_checkpointing: false
  # Keep the checkpoint's classifier or its sentence-transformers modules, if it has any.
  whole: true
  # Train only the word embeddings of tokens that occur in the data. null does so for a very large vocabulary.
  rows_in_use: null
  # Refuse your own data if the backbone's vocabulary does not cover its language.
  check_language: true
  lora:
    # Above 0, freeze the backbone and train LoRA adapters of this rank.
    rank: 0
    # LoRA's scaling numerator. null means twice the rank.
    alpha: null

dataset:
  # Use at most this many rows of each split.
  limit: null
  # Add your own data sets to a mix with dataset.files.NAME.train=FILE. Each takes the keys of
  # dataset/file.yaml.
  files: {}
  # Keep only this many training rows of each class. The seed decides which.
  shots: null
  # A file of further rows without labels, for aux=distill or objective=mlm.
  unlabelled: null
  # Further labelled files to score the saved model on, each as dataset.eval.NAME=FILE. They have no part in
  # training.
  eval: {}
  # How batches are drawn from several data sets: proportional, round_robin or annealed. With joint, each
  # step gets a dict with one batch for every task.
  sampling: proportional
  # What dataset.weights scales: how often a data set is drawn (draws), or its loss (loss).
  weigh_by: draws
  # Weight the loss so that rare classes count as much as common ones.
  class_weights: false
  # Draw the rows of rare classes more often. null does so for your own pairs, if their classes are
  # imbalanced.
  oversample: null

head:
  # The size of the head's hidden layers. null means the backbone's hidden size.
  width: null
  # How token vectors become one vector: mean, cls, max or pooler. null means the checkpoint's own, or else
  # mean.
  pooling: null
  # How a siamese model combines the two vectors of a pair: cosine, difference or concat.
  pair: auto
  # Classify by the cosine to one learnt vector for each class. null decides from the data.
  prototypes: null

# What to learn: labels, or mlm for masked-language modelling on the data set's texts.
objective: labels
# The metric that picks the best model and its thresholds: accuracy, f1, macro_f1, micro_f1,
# average_precision, pearson, spearman, ndcg, mrr, map, or a name in `metrics`. auto decides from the task.
metric: auto
# Use the contrastive few-shot method. null does so if there are few rows and the backbone is a sentence
# encoder.
few_shot: null
# Score a run with few rows within its own fit, which leaves one fold out until its last steps, and not by
# training again. null does so for 450 rows or more in a few classes, if you did not choose the model.
one_fit: null
# What to do with simple baselines such as n-grams: blend them with the model, only report their scores, or
# fit none. auto blends for your own data, and only reports if you chose the model.
baselines: auto
# Keep what the model in init_from knows while it learns the new rows. null does so if they are of the same
# task.
update: null
# Roughly how long the run may take, such as 90s or 10m.
budget: null
# The weight of the task's own loss, beside the reg and aux terms.
task_weight: 1.0
# The fraction of each target that is spread over all classes.
label_smoothing: 0.0

# For tasks in which the order of a pair does not change its label.
pairs:
  # Train on each pair in a random order.
  swap: false
  # Predict the mean over both orders.
  both_orders: false

# For ranking and search tasks.
ranking:
  # The most hard negatives to score beside each positive. null means 15.
  negatives: null
  # The factor on the scores in the loss. null means 20 for model=sbert, and 1 for model=cross.
  scale: null
  # How many queries keep their activations in memory at once. null means 32, or fewer for long texts.
  chunk_size: null
  # Text to put before each query. null means the checkpoint's own prompt.
  query_prompt: null
  # The same, for each document.
  document_prompt: null
  # How many documents a siamese model searches for the dev queries, if they list no candidates. null means
  # 1,000.
  dev_documents: null

optim:
  # The backbone's learning rate. null takes it from `recipes`, below.
  lr: null
  # The head's learning rate. null takes it from `recipes`.
  head_lr: null
  # The learning rate of one task's updates, as in optim.task_lr.sts=3e-5.
  task_lr: {}
  # Each layer's learning rate, as a fraction of that of the layer above it.
  layer_decay: 1.0
  weight_decay: 0.01
  # The fraction of the steps over which the learning rate rises from zero.
  warmup: 0.1
  # What follows the warm-up: a linear or cosine decay to zero, or constant.
  schedule: linear
  betas: [0.9, 0.999]
  # Halve the learning rate after this many evaluations without a gain.
  halve_after: null
  # Stop training after this many evaluations without a gain.
  stop_after: null

# Arguments of Lightning's Trainer, with the same names and meanings.
trainer:
  # null takes it from `recipes`, unless max_steps is set.
  max_epochs: null
  max_steps: -1
  max_time: null
  min_epochs: null
  min_steps: null
  accelerator: auto
  devices: 1
  num_nodes: 1
  strategy: auto
  # 32-true, bf16-mixed or 16-mixed. auto uses bf16 where the device supports it.
  precision: auto
  accumulate_grad_batches: 1
  gradient_clip_val: 1.0
  gradient_clip_algorithm: norm
  val_check_interval: 1.0
  check_val_every_n_epoch: 1
  limit_train_batches: 1.0
  limit_val_batches: 1.0
  overfit_batches: 0
  num_sanity_val_steps: 0
  fast_dev_run: false
  log_every_n_steps: 10
  enable_progress_bar: true
  enable_checkpointing: true
  enable_model_summary: false
  deterministic: null
  detect_anomaly: false
  # simple, advanced or pytorch. The report is written to the run's logs/.
  profiler: null

# Replace any of these parts with a class of your own. Name it as in +optimizer._target_=CLASS, and give
# its arguments as in +optimizer.momentum=0.9.
optimizer: null
scheduler: null
loss: null
pooling: null
module: null
datamodule: null
# Add any number of these, each under a name of your choice, as in +metrics.NAME._target_=CLASS.
metrics: {}
callbacks: {}
loggers: {}

# The number of rows in a batch, for each process.
batch_size: 32
# The most tokens in a sequence. null means as many as the backbone takes.
max_length: null
# Whether a longer text is read in windows, or cut. auto uses windows for your own data.
long_texts: auto
# The most windows of one text that a training step reads, starting at a random one. null reads all.
train_windows: null
# Use torch.compile for the layers of a BERT or RoBERTa, apart from attention. It is left out on a CPU,
# where it would make training slower.
compile: false
seed: 0
# A run or model folder to continue from, in place of the backbone.
init_from: null
# Allow importing the classes that the model in init_from, or a teacher, names.
trust_code: false

# The run's folder. null makes a new one under runs/.
output_dir: null
# Continue the run in output_dir, if there is one.
resume: false
# Replace the run in output_dir, if there is one.
overwrite: false
# In a sweep, stop the jobs whose dev score is clearly behind the others' partway through training.
prune: false
checkpoint:
  # How often to save a checkpoint to resume from. One is also saved after each evaluation.
  # `auto` is every 500 updates, but no sooner than a minute after the last checkpoint.
  every_n_steps: auto

wandb:
  # offline, online or disabled.
  mode: ${oc.env:WANDB_MODE,offline}
  project: ${oc.env:WANDB_PROJECT,sloth}
  entity: null
  # In a sweep, null means the sweep's folder name and the job's swept keys, apart from the seed.
  group: null
  # null means the run's folder name or, in a sweep, the job's swept keys.
  name: null
  tags: []
  # Log the confusion matrix and the wrong answers. With null, the answers' texts are logged only for public
  # data.
  log_tables: null
  # Log the trained model as an artifact.
  log_model: false

# The values that sloth uses for the learning rates and the number of epochs when you leave them null.
recipes:
  # They depend on the backbone's hidden size, so that any backbone.name gets sensible values.
  by_width:
    - {up_to: 256, cross: {lr: 3e-4, epochs: 4}, sbert: {lr: 3e-4, epochs: 4}, few_shot_lr: 3e-4}
    - {up_to: 512, cross: {lr: 2e-4, epochs: 4}, sbert: {lr: 6e-5, epochs: 3}, few_shot_lr: 2e-4}
    - {up_to: 768, cross: {lr: 3e-5, epochs: 3}, sbert: {lr: 3e-5, epochs: 3}, few_shot_lr: 6e-5}
    - {up_to: 1024, cross: {lr: 1e-5, epochs: 3}, sbert: {lr: 1e-5, epochs: 3}, few_shot_lr: 2e-5}
  # Limits for some built-in data sets. SST overfits early, and the others are large.
  most_epochs: {sst: 2, quora: 2, quora_sts: 2, multitask: 2}
  few_shot: {epochs: 4, least_steps: 20, head_lr: 3e-3}
  # For few rows of few classes, if you did not choose the model. It trains for one epoch, and one more for
  # each of the work_limits that is above an epoch's tokens times the backbone's weights.
  few_classes: {batch_size: 16, least_steps: 64, work_limits: [4.5e12, 1.2e12]}
  # For more rows of few classes, if you did not choose the model.
  more_rows: {batch_size: 16, epochs: 2}
  # For pairs of records, if you did not choose the model. It trains for as many of the usual epochs as come
  # closest to this work, which is tokens times the backbone's weights.
  records: {work: 1e13}
  # For long single texts, if you did not choose the model.
  train_windows: 2
  # Scales the learning rate for few_classes, and for a deep backbone that backbone=auto chose.
  gentler: 0.5
  # The head's learning rate is this many times the backbone's, because a new head has further to go.
  head_lr_factor: 10
  # For a frozen backbone. A head alone needs many steps, and they are cheap.
  frozen: {linear_lr: 1e-2, lr: 1e-3, least_steps: 2000}
  static: {lr: 2e-3, epochs: 8, most_steps: 5000, width: 512, label_smoothing: 0.1}
  lora_lr: 5e-4
  # Learning rates for kinds of backbone that by_width does not suit.
  lr_by_type: {modernbert: 5e-5}

hydra:
  output_subdir: null
  job_logging:
    # Keeps sloth's own logger working.
    disable_existing_loggers: false
  run:
    dir: .
  sweep:
    dir: runs/${now:%Y%m%d-%H%M%S}-sweep
    subdir: .
  job:
    name: sloth
    chdir: false
  callbacks:
    ledger:
      _target_: sloth.sweep.OpenLedger
  help:
    template: |
      Usage: sloth train [-m] KEY=VALUE...

      Presets, chosen with GROUP=NAME:
      $APP_CONFIG_GROUPS
      Keys, with their values now:
      $CONFIG
      With -m, KEY=A,B runs a sweep. --hydra-help lists Hydra's own flags.

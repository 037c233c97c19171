defaults:
  - _self_
  - model: cross
  - backbone: auto
  - dataset: sample
  - head: linear
  - reg: none
  - aux: none
  - experiment: null
  - search: null
  - override hydra/job_logging: disabled
  - override hydra/hydra_logging: none

backbone:
  freeze: false
  top_layers: null                  # train only this many layers, from the top; null: the whole backbone
  dropout: null                     # null: the checkpoint's own
  activation_checkpointing: false   # less memory for long texts, for a second forward pass
  whole: true                       # keep the checkpoint's classifier, or its sentence-transformers modules
  rows_in_use: null                 # of the word embeddings, train only the data's; null: if there are very many
  check_language: true              # refuse your own data if the vocabulary cannot read it
  lora:
    rank: 0                         # above 0: freeze the backbone, and learn updates of this rank
    alpha: null                     # null: twice the rank

dataset:
  limit: null                       # at most this many rows of each split
  files: {}                         # your own data sets in a mix: dataset.files.NAME.train=FILE, and other keys of a file
  shots: null                       # the rows of each class that are kept in train, drawn by the seed
  unlabelled: null                  # a file of more rows, without labels, for aux=distill or objective=mlm
  sampling: proportional            # among data sets: proportional, round_robin or annealed
  weigh_by: draws                   # what dataset.weights scales: how often each is drawn, or its loss
  class_weights: false              # make rare classes count as much as common ones
  oversample: null                  # draw rare classes' rows more often; null: for your own uneven pairs

head:
  width: null                       # of hidden layers; null: the backbone's
  pooling: null                     # mean, cls, max or pooler; null: the checkpoint's own, or mean
  pair: auto                        # how sbert joins a pair: cosine, difference or concat
  prototypes: null                  # classify by the cosine to a vector for each class; null: by the data

objective: labels                   # or mlm: masked-language modelling on the data set's text
metric: auto                        # picks the best model and the thresholds: accuracy, f1, macro_f1, micro_f1,
                                    # average_precision, pearson, spearman, ndcg, mrr, map, or a name in `metrics`
few_shot: null                      # null: when the rows are few and the backbone makes sentence vectors
baselines: auto                     # blend, report or none; auto: for your own data, blend, or report if you chose the model
update: null                        # keep what init_from knows; null: if the data is more of its task
budget: null                        # about how long the run may take, such as 90s or 10m
task_weight: 1.0                    # of the task's own loss, beside the reg and aux terms
label_smoothing: 0.0                # the share of each target that is spread over all classes

pairs:                              # for symmetric tasks
  swap: false                       # train on each pair in a random order
  both_orders: false                # predict the mean of both orders

ranking:                            # for a ranking task
  negatives: null                   # the most of a query's own negatives beside each positive; null: 15
  scale: null                       # of the scores in the loss; null: 20 for sbert, 1 for cross
  chunk_size: null                  # queries whose activations are held at once; null: 32, or fewer if long
  query_prompt: null                # put before each query; null: the checkpoint's own
  document_prompt: null
  dev_documents: null               # what sbert's dev queries choose among, if not candidates; null: 1,000

optim:
  lr: null                          # null: from `recipes`
  head_lr: null                     # null: from `recipes`
  task_lr: {}                       # such as optim.task_lr.sts=3e-5
  layer_decay: 1.0                  # each layer's rate, as a share of the one above it
  weight_decay: 0.01
  warmup: 0.1                       # share of the steps
  schedule: linear                  # after warm-up: linear or cosine (to zero), or constant
  betas: [0.9, 0.999]
  halve_after: null                 # evaluations without a gain before the rate is halved
  stop_after: null                  # evaluations without a gain before training stops

trainer:                            # Lightning's names and meanings
  max_epochs: null                  # null: from `recipes`, unless max_steps is set
  max_steps: -1
  max_time: null
  accelerator: auto
  devices: 1
  num_nodes: 1
  strategy: auto
  precision: auto                   # 32-true, bf16-mixed or 16-mixed; auto: bf16 where the device has it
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

# Any class in place of sloth's own: +optimizer._target_=CLASS, with its arguments beside it.
optimizer: null
scheduler: null
loss: null
pooling: null
module: null
# Any number of each, by name: +metrics.NAME._target_=CLASS.
metrics: {}
callbacks: {}
loggers: {}

batch_size: 32                      # for each process
max_length: null                    # tokens in a sequence; null: as many as the backbone takes
long_texts: auto                    # windows or cut; auto: windows for your own data
train_windows: null                 # the most that a step reads of a text, from a random place; null: all
compile: false                      # torch.compile for the layers of a BERT or RoBERTa, outside attention
seed: 0
init_from: null                     # a run or model folder to continue from, in place of the backbone
trust_code: false                   # import the classes that init_from or a teacher names

output_dir: null                    # null: a new folder under runs/
resume: false
overwrite: false
checkpoint:
  every_n_steps: 500                # and after each evaluation

wandb:
  mode: ${oc.env:WANDB_MODE,offline}      # online or disabled
  project: ${oc.env:WANDB_PROJECT,sloth}
  entity: null
  group: null                       # null: in a sweep, its folder's name and the job's keys but for seed
  name: null                        # null: the run's folder name; in a sweep, the job's keys
  tags: []
  log_tables: null                  # confusion matrix, and mistakes with their texts; null: those of public data only
  log_model: false

# Learning rates and epochs go by the backbone's width, so that any backbone.name gets sensible ones.
recipes:
  by_width:
    - {up_to: 256, cross: {lr: 3e-4, epochs: 4}, sbert: {lr: 3e-4, epochs: 4}, few_shot_lr: 3e-4}
    - {up_to: 512, cross: {lr: 2e-4, epochs: 4}, sbert: {lr: 6e-5, epochs: 3}, few_shot_lr: 2e-4}
    - {up_to: 768, cross: {lr: 3e-5, epochs: 3}, sbert: {lr: 3e-5, epochs: 3}, few_shot_lr: 6e-5}
    - {up_to: 1024, cross: {lr: 1e-5, epochs: 3}, sbert: {lr: 1e-5, epochs: 3}, few_shot_lr: 2e-5}
  most_epochs: {sst: 2, quora: 2, quora_sts: 2, multitask: 2}   # SST overfits early; the others are large
  few_shot: {epochs: 4, least_steps: 20, head_lr: 3e-3}
  # For few rows of few classes, where no model is named. It has one epoch, and one more for each limit
  # that an epoch's tokens times the backbone's weights are within.
  few_classes: {batch_size: 16, least_steps: 64, work_limits: [4.5e12, 1.2e12]}
  train_windows: 2                  # for long single texts, where no model is named
  gentler: 0.5                      # scales the rate of that recipe, and of a deep backbone that `auto` chose
  head_lr_factor: 10                # a new head has further to go than a pre-trained backbone
  frozen: {linear_lr: 1e-2, lr: 1e-3, least_steps: 2000}   # a head alone needs many, and they cost little
  static: {lr: 2e-3, epochs: 8, most_steps: 5000, width: 512, label_smoothing: 0.1}
  lora_lr: 5e-4
  lr_by_type: {modernbert: 5e-5}    # in place of the width's

hydra:
  output_subdir: null
  job_logging:
    disable_existing_loggers: false   # sloth's own is one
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

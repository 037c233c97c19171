# The sweeps behind docs/evidence.md. `python experiments/claims.py NAME` runs and compares one.
#
# runs      the overrides of `sloth train` commands, each run for every seed. A list is run in order.
#           {dir} is the sweep's folder.
# common    overrides for all of them. Unless given, `backbone` is bert-tiny, `precision` fp32 and `seeds` 3.
# with      other sweeps whose runs join the comparison
# compare   the options of `sloth compare`; a sweep without them is only there for others

plain:
  runs:
    - -m dataset=sts,sst

pairs:
  with: [plain]
  compare: --baseline model=cross
  runs:
    - -m dataset=sts model=cross,sbert backbone.freeze=true
    - -m dataset=sts model=sbert
    - -m dataset=sts model=sbert head=mlp head.pair=concat backbone.freeze=false,true

frozen:
  with: [plain, pairs]
  compare: --baseline backbone.freeze=false

regularisers:
  with: [plain]
  compare: --baseline reg=none --pair-seeds
  runs:
    - -m dataset=sts,sst reg=smart_paper,rdrop,noise
    - -m dataset=sts,sst reg=smart reg.siar.epsilon=1e-3,0.1,1.0 reg.siar.weight=1 reg.bregman.weight=1
    - -m dataset=sts,sst reg=smart reg.siar.epsilon=0.1 reg.siar.weight=1 reg.bregman.weight=0.1

smart-fast:
  common: dataset=sts dataset.limit=2000
  compare: --baseline reg=smart --pair-seeds
  runs:
    - -m reg=none,smart,smart_fast

minilm:
  backbone: minilm
  common: dataset=sts
  compare: --baseline reg=smart --pair-seeds
  runs:
    - -m reg=smart,none trainer.max_epochs=2
    # SMART's time, and as many evaluations to choose the best from.
    - -m reg=none trainer.max_epochs=6 trainer.check_val_every_n_epoch=3

smart-few:
  backbone: minilm
  seeds: 5
  common: dataset.limit=1000 trainer.max_epochs=4 trainer.check_val_every_n_epoch=4
  compare: --baseline reg=none --pair-seeds
  runs:
    - -m dataset=sts reg=none,rdrop,smart,smart_paper,smart_fast
    - -m dataset=sst reg=none,rdrop,smart,smart_paper,smart_fast

heads:
  with: [plain]
  compare: --baseline plain
  runs:
    - -m dataset=sts,sst head.layers=2 head.dropout=0.1,0.4 head.layernorm=false,true
    - -m dataset=sts,sst head.dropout=0.4

mnrl:
  common: dataset=quora dataset.limit=4000
  compare: --baseline aux=none --pair-seeds
  runs:
    - - output_dir={dir}/plain-seed{seed}
      - -m aux=none,mnrl init_from={dir}/plain-seed{seed} optim.lr=1e-4
    - -m aux=mnrl
    - -m experiment=mnrl_alone

sick:
  with: [plain]
  compare: --baseline plain
  runs:
    - -m dataset=sts_sick

mlm:
  with: [plain]
  compare: --baseline plain --pair-seeds
  runs:
    - - dataset=sts objective=mlm trainer.max_epochs=2 output_dir={dir}-stages/sts-seed{seed}
      - -m dataset=sts init_from={dir}-stages/sts-seed{seed}
    - - dataset=sst objective=mlm trainer.max_epochs=2 output_dir={dir}-stages/sst-seed{seed}
      - -m dataset=sst init_from={dir}-stages/sst-seed{seed}

single-task:
  runs:
    - -m dataset=sst,quora,sts dataset.limit=6040 trainer.max_epochs=2

multitask:
  with: [single-task]
  compare: --baseline single-task
  runs:
    - -m dataset=multitask dataset.limit=6040 trainer.max_epochs=2

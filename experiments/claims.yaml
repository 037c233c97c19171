# Sweeps that test the papers' claims with bert-tiny. `python experiments/claims.py NAME` runs and compares one.
# Each line of `runs` is the overrides of a `sloth train` command; {dir} is the claim's folder.
# A list within `runs` is run in order. `baseline` is given to `sloth compare`.

pairs:
  baseline: [model=cross]
  runs:
    - -m dataset=sts model=cross,sbert backbone.freeze=false,true
    - -m dataset=sts model=sbert head=mlp head.pair=concat backbone.freeze=false,true

regularisers:
  baseline: [reg=none]
  runs:
    - -m dataset=sst reg=smart reg.siar.epsilon=1e-3,1e-2,0.03,0.1,0.3,1.0 reg.siar.weight=1 reg.siar.same_dropout=true reg.bregman.weight=1
    - -m dataset=sts reg=smart reg.siar.epsilon=1e-3,1e-2,0.03,0.1,0.3,1.0 reg.siar.weight=1 reg.siar.same_dropout=true reg.bregman.weight=1
    - -m dataset=sts,sst reg=none,smart_paper,rdrop,noise,bregman
    - -m dataset=sts,sst reg=siar reg.siar.epsilon=0.03,0.1 reg.siar.weight=1,3 reg.siar.same_dropout=true

heads:
  baseline: [head.layers=0, head.dropout=0.1]
  runs:
    - -m dataset=sts,sst head.layers=0,2 head.dropout=0.1,0.4 head.layernorm=false,true

mnrl-cross:
  common: dataset=quora dataset.limit=8544 trainer.max_epochs=2
  baseline: [aux=none, init_from=null]
  runs:
    - - output_dir={dir}/plain-seed{seed}
      - -m aux=none,mnrl init_from={dir}/plain-seed{seed} optim.lr=1e-4
    - -m aux=mnrl
    - -m experiment=mnrl_alone

mnrl-sbert:
  common: dataset=quora dataset.limit=8544 trainer.max_epochs=2 model=sbert head.pair=cosine
  baseline: [aux=none, init_from=null]
  runs:
    - - output_dir={dir}/plain-seed{seed}
      - -m aux=none,mnrl init_from={dir}/plain-seed{seed} optim.lr=1e-4
    - -m aux=mnrl
    - -m experiment=mnrl_alone

sick:
  baseline: [dataset=sts]
  runs:
    - -m dataset=sts,sts_sick model=cross,sbert

mlm:
  baseline: [init_from=null]
  runs:
    - - dataset=sts objective=mlm output_dir={dir}-stages/sts-seed{seed}
      - -m dataset=sts init_from=null,{dir}-stages/sts-seed{seed}
    - - dataset=sst objective=mlm output_dir={dir}-stages/sst-seed{seed}
      - -m dataset=sst init_from=null,{dir}-stages/sst-seed{seed}

multitask:
  common: dataset.limit=8544 trainer.max_epochs=3
  baseline: [dataset=multitask]
  runs:
    - -m dataset=multitask,sst,quora,sts

# How docs/evidence.md names each setting of a comparison, and the papers' dev scores for it (BERT-base).
# A setting gets the row that fits it with the most `keys`.

pairs: &pairs
  - {keys: model=cross backbone.freeze=false, label: pre-concatenated, paper: {sts: "88.32"}}
  - {keys: head.pair=concat backbone.freeze=false, label: encoded apart, paper: {sts: "40.4"}}
  - {keys: model=sbert head=linear backbone.freeze=false, label: SBERT, paper: {sts: "34.8 (Chin et al., test)"}}
  - {keys: model=cross backbone.freeze=true, label: "pre-concatenated, frozen"}
  - {keys: head.pair=concat backbone.freeze=true, label: "encoded apart, frozen", paper: {sts: "43.3"}}
  - {keys: model=sbert head=linear backbone.freeze=true, label: "SBERT, frozen"}

frozen: *pairs

regularisers:
  - {keys: reg=none, label: "`none`", paper: {sts: "88.32", sst: "51.0"}}
  - {keys: reg=smart_paper, label: "`smart_paper`", paper: {sts: "89.43", sst: "53.95"}}
  - {keys: reg=rdrop, label: "`rdrop`"}
  - {keys: reg=noise, label: "`noise`"}
  - {keys: reg=smart reg.siar.epsilon=0.001, label: "`smart`, ε 0.001, μ 1"}
  - {keys: reg=smart reg.siar.epsilon=0.1, label: "`smart`, ε 0.1, μ 1"}
  - {keys: reg=smart reg.siar.epsilon=1, label: "`smart`, ε 1, μ 1"}
  - {keys: reg=smart reg.siar.epsilon=0.1 reg.bregman.weight=0.1, label: "`smart`, ε 0.1, μ 0.1: the preset"}

smart-fast:
  - {keys: reg=smart, label: "`smart`"}
  - {keys: reg=smart_fast, label: "`smart_fast`"}
  - {keys: reg=none, label: "`none`"}

minilm:
  - {keys: reg=smart, label: "`smart`, two epochs"}
  - {keys: reg=none trainer.max_epochs=2, label: "`none`, two epochs"}
  - {keys: reg=none trainer.max_epochs=6, label: "`none`, six epochs"}

smart-few:
  - {keys: reg=none, label: "`none`"}
  - {keys: reg=rdrop, label: "`rdrop`"}
  - {keys: reg=smart, label: "`smart`"}
  - {keys: reg=smart_fast, label: "`smart_fast`"}
  - {keys: reg=smart_paper, label: "`smart_paper`"}

heads:
  - {keys: head.layers=0 head.dropout=0.1, label: "linear, dropout 0.1", paper: {sts: "89.43", sst: "53.95"}}
  - {keys: head.layers=0 head.dropout=0.4, label: "linear, dropout 0.4", paper: {sts: "89.44", sst: "53.68"}}
  - {keys: head.layers=2 head.dropout=0.1 head.layernorm=false, label: "2 layers, dropout 0.1", paper: {sts: "89.35", sst: "52.50"}}
  - {keys: head.layers=2 head.dropout=0.4 head.layernorm=false, label: "2 layers, dropout 0.4", paper: {sts: "89.08", sst: "51.32"}}
  - {keys: head.layers=2 head.dropout=0.1 head.layernorm=true, label: "2 layers with norm, dropout 0.1", paper: {sts: "89.59", sst: "52.41"}}
  - {keys: head.layers=2 head.dropout=0.4 head.layernorm=true, label: "2 layers with norm, dropout 0.4", paper: {sts: "89.25", sst: "51.95"}}

mnrl:
  - {keys: aux=none init_from=null, label: cross-entropy, paper: {quora: "91.13"}}
  - {keys: aux=mnrl init_from=null, label: MNRL added}
  - {keys: aux=mnrl init_from=null experiment=mnrl_alone, label: MNRL alone, paper: {quora: "59.86"}}
  - {keys: aux=none init_from=stage, label: a further stage without MNRL}
  - {keys: aux=mnrl init_from=stage, label: a further stage with MNRL, paper: {quora: a slight gain}}

sick:
  - {keys: dataset=sts, label: STS alone}
  - {keys: dataset=sts_sick, label: with SICK, paper: {sts: no gain}}

mlm:
  - {keys: init_from=null, label: straight from the checkpoint}
  - {keys: init_from=stage, label: masked-language modelling first, paper: {sts: expected to help}}

multitask:
  - {keys: "", label: alone}
  - {keys: dataset=multitask, label: all three tasks}

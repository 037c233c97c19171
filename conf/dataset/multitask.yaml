# `weights` names the data sets and says how much each counts.
_target_: sloth.lightning.SlothDataModule
name: multitask
weights: {sst: 1.0, quora: 1.0, sts: 1.0}

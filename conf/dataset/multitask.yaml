# SST-5, Quora and STS together, with one backbone and a head for each.
_target_: sloth.lightning.SlothDataModule
name: multitask
# The data sets, and how much each one counts.
weights: {sst: 1.0, quora: 1.0, sts: 1.0}

# `weights` names the data sets and weighs their losses.
name: multitask
weights: {sst: 1.0, quora: 1.0, sts: 1.0}

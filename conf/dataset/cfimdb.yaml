# CFIMDB: long film reviews, labelled positive or negative.
_target_: sloth.lightning.CFIMDBDataModule
name: cfimdb
weights: {cfimdb: 1.0}

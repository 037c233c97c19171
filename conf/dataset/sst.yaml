# SST-5: sentences from film reviews, in five classes of sentiment.
_target_: sloth.lightning.SSTDataModule
name: sst
weights: {sst: 1.0}

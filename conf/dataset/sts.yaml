# The STS Benchmark: sentence pairs, scored for similarity from 0 to 5.
_target_: sloth.lightning.STSDataModule
name: sts
weights: {sts: 1.0}

# Only your own data sets: dataset.files.NAME.train=FILE for each.
_target_: sloth.lightning.SlothDataModule
name: files
weights: {}

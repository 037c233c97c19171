# A mix of your own data sets. Add each with dataset.files.NAME.train=FILE.
_target_: sloth.lightning.SlothDataModule
name: files
weights: {}

# Only your own data sets: dataset.files.NAME.train=FILE for each.
name: files
weights: {}

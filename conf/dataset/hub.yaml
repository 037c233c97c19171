# A data set from the Hugging Face Hub. It needs the `hub` extra.
defaults:
  - file
  - _self_

_target_: sloth.lightning.SlothDataModule
name: hub
# The data set's id, such as nyu-mll/glue.
path: null
# Its configuration, such as qqp.
subset: null
# Here train, dev and test are the names of splits.
train: train

defaults:
  - file
  - _self_

_target_: sloth.lightning.SlothDataModule
name: hub
path: null          # such as nyu-mll/glue
subset: null        # such as qqp
train: train        # train, dev and test name splits

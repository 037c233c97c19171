defaults:
  - file
  - _self_

name: hub
path: null          # such as nyu-mll/glue
subset: null        # such as qqp
train: train        # train, dev and test name splits

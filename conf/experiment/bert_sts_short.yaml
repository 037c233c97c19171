# @package _global_
# bert_sts in two epochs: the control for bert_sts_smart, whose steps cost three times as much.
defaults:
  - bert_sts

trainer:
  max_epochs: 2

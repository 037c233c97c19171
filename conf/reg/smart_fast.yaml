# SMART on two batches in five, weighted up to keep its mean. An epoch costs about two plain ones, not three.
defaults:
  - smart
  - _self_

siar:
  share: 0.4
bregman:
  share: ${reg.siar.share}

# SMART on one batch in three, weighted up to keep its mean. An epoch costs under two plain ones, not three.
defaults:
  - smart
  - _self_

siar:
  share: 0.33
bregman:
  share: ${reg.siar.share}

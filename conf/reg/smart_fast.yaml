# SMART on one batch in three, weighted up to match. An epoch costs under two plain epochs, not three.
defaults:
  - smart
  - _self_

siar:
  share: 0.33
bregman:
  share: ${reg.siar.share}

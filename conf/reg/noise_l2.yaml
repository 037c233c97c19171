# The noise and l2 regularisers together.
defaults:
  - noise
  - l2

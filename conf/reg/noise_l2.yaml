defaults:
  - noise
  - l2

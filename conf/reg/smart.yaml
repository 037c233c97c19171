defaults:
  - siar
  - bregman

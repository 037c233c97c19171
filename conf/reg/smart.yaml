# SMART: adversarial smoothness (siar) together with the Bregman proximal term.
defaults:
  - siar
  - bregman

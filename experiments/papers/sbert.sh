#!/usr/bin/env bash
# Chin, Socana and Chiruvolu's tables 2 and 3, with their settings: sbert.sh [OVERRIDES...]. It wants a GPU.
set -euo pipefail
out=runs/sbert-paper

sloth train experiment=sbert_base "output_dir=$out/baseline" resume=true "$@"
for reg in none noise_l2; do # their noReg and AdvReg
    for part in sentiment pairs; do
        sloth train experiment=sbert_$part reg=$reg "output_dir=$out/$reg/$part" resume=true "$@"
    done
    sloth leaderboard "$out/$reg" -o "$out/$reg-leaderboard"
done

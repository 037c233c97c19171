#!/usr/bin/env bash
# Chin, Socana and Chiruvolu's tables, with their settings: sbert.sh TABLE [OVERRIDES...]. It wants a GPU.
set -euo pipefail
part=${1:?Name a table: table1, table2 or table3}
more=("${@:2}")
out=runs/sbert-paper

extended() { # their noReg and AdvReg
    sloth train -m experiment=sbert_sentiment,sbert_pairs reg=none,noise_l2 "hydra.sweep.dir=$out/extended" "${more[@]}"
}

case $part in
table1) python "$(dirname "$0")/sizes.py" sst quora sts sick ;;
table2)
    sloth train experiment=sbert_base "output_dir=$out/baseline" resume=true "${more[@]}"
    extended
    sloth compare "$out" --table "$out/table2.tex"
    ;;
table3)
    extended
    sloth compare "$out/extended" --metric precision --metric recall --metric f1 --table "$out/table3.tex"
    ;;
*)
    echo "There is no table named $part." >&2
    exit 1
    ;;
esac

#!/usr/bin/env bash
# Miao and Hou's results, with their settings: sloth.sh PART [OVERRIDES...]. It wants a GPU.
set -euo pipefail
part=${1:?Name a part: table1 to table6, preconcatenation or mnrl}
more=("${@:2}")
out=runs/sloth-paper/$part
grid=(head.layers=0,2 head.layernorm=false,true head.dropout=0.1,0.4)
frozen=(backbone.freeze=true optim.lr=1e-3) # at their 1e-5, a head alone hardly leaves its start

sweep() { sloth train -m "$@" "hydra.sweep.dir=$out" "${more[@]}"; }
single() { sloth train "${@:2}" "output_dir=$out/$1" resume=true "${more[@]}"; }

case $part in
table1) exec python "$(dirname "$0")/sizes.py" sst cfimdb quora sts ;;
table2) # the head grid, after all extensions
    sweep experiment=sloth_sst,sloth_sts "${grid[@]}"
    sweep experiment=sloth_quora head=linear,mlp
    ;;
table3) # their best models, and the overall score
    for task in sst quora sts; do single $task experiment=sloth_$task; done
    sloth leaderboard "$out"/{sst,quora,sts} -o "$out/leaderboard"
    ;;
table4) # the baselines: last layer only, and the whole model
    sweep experiment=sloth_base dataset=sst "${grid[@]}"
    sweep experiment=sloth_base dataset=sst "${frozen[@]}" "${grid[@]}"
    ;;
table5)
    sweep experiment=sloth_apart dataset=quora batch_size=16 "${frozen[@]}" "${grid[@]}"
    ;;
table6)
    sweep experiment=sloth_apart dataset=sts "${grid[@]}"
    sweep experiment=sloth_apart dataset=sts "${frozen[@]}" "${grid[@]}"
    ;;
preconcatenation) # section 5.3; tables 5 and 6 are the other side
    sweep experiment=sloth_base dataset=sts
    sweep experiment=sloth_base dataset=quora batch_size=16
    ;;
mnrl) # section 5.4: without, alone, added, and as a further stage
    quora=(experiment=sloth_base dataset=quora batch_size=16)
    single without "${quora[@]}"
    single alone experiment=sloth_mnrl_alone
    single added "${quora[@]}" aux=mnrl aux.mnrl.negatives=all
    single further "${quora[@]}" aux=mnrl aux.mnrl.negatives=all "init_from=$out/without"
    ;;
*)
    echo "There is no part named $part." >&2
    exit 1
    ;;
esac
sloth compare "$out" --table "$out.tex" --figure "$out.pdf"

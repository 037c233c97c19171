"""One contender on one workload, in a process of its own. Prints what it measured as JSON."""

import json
import resource
import sys
import tempfile
from pathlib import Path

import contenders
import torch
from workloads import WORKLOADS, Workload

from sloth.data.datasets.catalog import load_named
from sloth.data.examples import Examples


def examples_of(workload: Workload) -> Examples:
    train = load_named(workload.dataset).train
    return train.take(range(workload.rows or len(train)))


def main(device: str, name: str, contender: str, backbone: str, shared: str) -> None:
    workload = WORKLOADS[device][name]
    # cuDNN plans its attention anew for each shape of batch. sloth leaves it out, so the peers do too.
    torch.backends.cuda.enable_cudnn_sdp(False)
    with tempfile.TemporaryDirectory() as scratch:
        trial = contenders.Trial(
            workload, examples_of(workload), backbone, device, Path(scratch), Path(shared)
        )
        seconds = getattr(contenders, contender)(trial)
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    peak = torch.cuda.max_memory_allocated() if device == "cuda" else resident
    print("\n" + json.dumps({"seconds": round(seconds, 2), "peak_mib": round(peak / 2**20)}))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""`make bench`: sloth against its peers, on the GPU if there is one. Run nothing else meanwhile."""

import argparse
import json
import platform
import re
import subprocess
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent))

import torch  # noqa: E402
from tables import bench_table  # noqa: E402
from trial import examples_of  # noqa: E402
from workloads import RANDOM_SHAPES, WORKLOADS, Workload  # noqa: E402

from sloth.files import write_json  # noqa: E402
from sloth.models.backbones.architecture import read_architecture  # noqa: E402
from sloth.models.backbones.linear import Linear  # noqa: E402
from sloth.models.devices import has_fast_bf16  # noqa: E402
from sloth.models.store.hub import locate  # noqa: E402
from sloth.models.store.tokenizer_files import read_tokenizer  # noqa: E402

LIBRARIES = ("torch", "transformers", "sentence-transformers", "smart-pytorch", "onnxruntime", "openvino")


def matrix_rate(device: str) -> float:
    """The best FLOP/s of a feed-forward product: of a batch's size on a CPU, and a large one on a GPU."""
    rows, inner, dtype = (900, 384, torch.float32) if device == "cpu" else (16384, 2048, torch.bfloat16)
    inputs = torch.randn(rows, inner, device=device, dtype=dtype)
    layer = Linear(inner, 4 * inner, bias=False, device=device, dtype=dtype).requires_grad_(False)
    times = []
    for _ in range(200):
        started = time.perf_counter()
        layer(inputs)[0, 0].item()
        times.append(time.perf_counter() - started)
    return 2 * rows * inner * 4 * inner / min(times)


def needed_flops(workload: Workload, backbone: str) -> float:
    """Of the linear layers, on real tokens. Where only the first token is read, the last layer is free."""
    folder = locate(backbone)
    shape, tokenizer = read_architecture(folder), read_tokenizer(folder, 512)
    rows = tokenizer.tokenize(examples_of(workload).texts)
    sequences = rows if workload.model == "cross" else [(text,) for row in rows for text in row]
    if workload.model == "sbert" and workload.passes == 1:
        sequences = list({text.tobytes(): (text,) for (text,) in sequences}.values())
    tokens = sum(min(tokenizer.length(each), 512) for each in sequences)
    layers = shape.num_hidden_layers - (workload.model == "cross" and shape.model_type == "bert")
    feed_forward = (3 if shape.model_type == "modernbert" else 2) * shape.get("intermediate_size")
    return (
        2
        * shape.hidden_size
        * (4 * shape.hidden_size + feed_forward)
        * layers
        * tokens
        * workload.passes
        * workload.epochs
    )


def run_trial(device: str, name: str, contender: str, backbone: str, shared: str) -> dict[str, float]:
    command = [sys.executable, str(HERE / "trial.py"), device, name, contender, backbone, shared]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{contender} failed on {name}:\n{result.stderr[-3000:]}")
    print(name, contender, result.stdout.splitlines()[-1], file=sys.stderr)
    return json.loads(result.stdout.splitlines()[-1])


def describe_machine(device: str) -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    cpu = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    installed = {each.name for each in metadata.distributions()}
    return {
        "cpu": f"{cpu[1] if cpu else platform.processor()}, {torch.get_num_threads()} threads",
        "gpu": torch.cuda.get_device_name() if device == "cuda" else None,
        "matrix_gflops": round(matrix_rate(device) / 1e9),
        **{name: metadata.version(name) for name in LIBRARIES if name in installed},
    }


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [name for name, each in WORKLOADS[device].items() if has_fast_bf16(device) or not each.bf16]
    usual = [name for name in usual if not name.startswith("rehearse-")]
    parser.add_argument("names", nargs="*", default=usual, help=", ".join(WORKLOADS[device]))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--add", action="store_true", help="keep the output file's trials, and add to them")
    parser.add_argument("-o", "--output", type=Path, default=HERE.parent / "results" / f"bench-{device}.json")
    arguments = parser.parse_args()
    workloads = {name: WORKLOADS[device][name] for name in arguments.names}

    with tempfile.TemporaryDirectory() as scratch:
        backbones = {name: workload.backbone for name, workload in workloads.items()}
        for backbone in RANDOM_SHAPES.keys() & backbones.values():
            from random_backbone import write_random_backbone

            texts = (text for each in workloads.values() for row in examples_of(each).texts for text in row)
            folder = Path(scratch, backbone)
            write_random_backbone(folder, texts=texts, **RANDOM_SHAPES[backbone])
            backbones |= {name: str(folder) for name, each in backbones.items() if each == backbone}
        results: dict[str, Any] = {"machine": describe_machine(device), "workloads": {}}
        if arguments.add:
            results = json.loads(arguments.output.read_text(encoding="utf-8"))
        for name, workload in workloads.items():
            gflop = round(needed_flops(workload, backbones[name]) / 1e9)
            results["workloads"].setdefault(name, {"gflop": gflop, "trials": {}})
        # Interleaved, so that a slow spell of the machine falls on everyone alike.
        for _ in range(arguments.repeats):
            for name, workload in workloads.items():
                machine = results["machine"]  # a ceiling, so the best of many moments
                machine["matrix_gflops"] = max(machine["matrix_gflops"], round(matrix_rate(device) / 1e9))
                for contender in workload.contenders:
                    trials = results["workloads"][name]["trials"].setdefault(contender, [])
                    trials.append(run_trial(device, name, contender, backbones[name], scratch))
                    write_json(arguments.output, results)
    print(json.dumps(results["machine"]), bench_table(results), sep="\n\n")


if __name__ == "__main__":
    main()

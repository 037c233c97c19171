"""`make gpu-check`: checks the GPU paths on a random BERT and the sample data. Needs no network."""

import csv
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from random_backbone import write_random_backbone
from rich.table import Table

import sloth
from sloth.console import stdout
from sloth.data.catalog import load_named
from sloth.inference.saved import SavedModel
from sloth.losses import Step
from sloth.losses.adversarial import Adversarial

Result = tuple[str, bool]  # what was measured, and whether it passes
STEPS = 200


def command(root: Path, name: str, *overrides: str) -> list[str]:
    fixed = [f"backbone.name={root / 'backbone'}", f"output_dir={root / name}", f"trainer.max_steps={STEPS}"]
    fixed += ["trainer.accelerator=gpu", "trainer.val_check_interval=50", "reg=smart", "wandb.mode=disabled"]
    return [sys.executable, "-m", "sloth.train", *fixed, *overrides]


def train(root: Path, name: str, *overrides: str) -> Path:
    subprocess.run(command(root, name, *overrides), check=True, capture_output=True, text=True)
    return root / name


def check_training(root: Path, model: str, precision: str, *overrides: str) -> Result:
    run = train(
        root,
        "-".join([model, precision, *overrides]).replace("=", ""),
        f"model={model}",
        f"trainer.precision={precision}",
        *overrides,
    )
    with (run / "history.csv").open() as file:
        losses = [float(row["loss/total"]) for row in csv.DictReader(file) if row["loss/total"]]
    first, last = sum(losses[:3]) / 3, sum(losses[-3:]) / 3
    return f"loss {first:.2f} to {last:.2f} (must fall by a third)", last < first * 2 / 3


def similarity_step(run: Path, device: str) -> Step:
    encoder = SavedModel.read(run).encoder.to(device)
    examples = load_named("similarity").dev
    assert examples is not None and examples.labels is not None
    targets = encoder.tasks["similarity"].targets(examples.labels)
    batch = encoder.pack("similarity", encoder.tokenizer.tokenize(examples.texts), targets=targets)
    return Step.run(encoder, batch.to(encoder.device))


def check_outputs(run: Path) -> Result:
    pairs = load_named("similarity").train.texts
    cpu, gpu = (
        torch.tensor(sloth.load(run, device=name).predict(pairs, "similarity")) for name in ("cpu", "cuda")
    )
    gap = (cpu - gpu).abs().max().item()
    return f"largest gap {gap:.1e} (at most 1e-4)", gap <= 1e-4


def check_gradients(run: Path, precision: torch.dtype, limit: float) -> Result:
    gradients = []
    for device in ("cpu", "cuda"):
        with torch.autocast("cuda", precision, enabled=precision != torch.float32):
            step = similarity_step(run, device)
        step.task_loss(step.outputs).backward()
        gradients.append(
            torch.cat([each.grad.flatten().cpu() for each in step.encoder.backbone.layers.parameters()])
        )
    gap = ((gradients[0] - gradients[1]).norm() / gradients[0].norm()).item()
    return f"relative gap {gap:.1e} (at most {limit:g})", gap <= limit


def check_ascent(run: Path, precision: torch.dtype) -> Result:
    directions = []
    for is_mixed in (False, True):
        with torch.autocast("cuda", precision, enabled=is_mixed):
            term = Adversarial(epsilon=1e-5, sigma=1e-5, eta=1e-3)
            directions.append(term.perturbation(similarity_step(run, "cuda")).flatten())
    cosine = torch.cosine_similarity(*directions, dim=0).item()
    return f"cosine {cosine:.3f} (above 0.8)", cosine > 0.8


def check_resume(root: Path) -> Result:
    exact = ["trainer.deterministic=true", "checkpoint.every_n_steps=7"]
    whole = train(root, "whole", *exact)
    process = subprocess.Popen(
        command(root, "resumed", *exact), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while process.poll() is None and not (root / "resumed/checkpoints/previous.ckpt").exists():
        time.sleep(0.02)
    process.send_signal(signal.SIGKILL)
    process.wait()
    was_cut = json.loads((root / "resumed/metrics.json").read_text())["status"] == "running"
    resumed = train(root, "resumed", *exact, "resume=true")
    ours, theirs = (torch.load(run / "checkpoints/last.ckpt")["state_dict"] for run in (whole, resumed))
    gap = max((ours[name] - theirs[name]).abs().max().item() for name in ours)
    return f"largest weight gap {gap:.1e} (must be 0)", was_cut and gap == 0


def check_out_of_memory(root: Path) -> Result:
    limit = "import torch; torch.cuda.set_per_process_memory_fraction(5e7 / torch.cuda.mem_get_info()[1])"
    script = f"{limit}; import sys; from sloth.train import main; main(sys.argv[1:])"
    arguments = command(root, "memory", "batch_size=216")[3:]
    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    is_advice = "batch_size" in result.stderr and "Traceback" not in result.stderr
    return "advice, no traceback" if is_advice else result.stderr[-300:], is_advice and result.returncode == 1


def checks(root: Path) -> Iterator[tuple[str, Callable[[], Result]]]:
    for model, precision in [("cross", "bf16-mixed"), ("sbert", "16-mixed")]:
        run = root / f"{model}-{precision}"
        yield f"{model}, SMART, {precision}", partial(check_training, root, model, precision)
        yield f"{model}, GPU against CPU: outputs", partial(check_outputs, run)
        yield f"{model}, GPU against CPU: gradients", partial(check_gradients, run, torch.float32, 1e-4)
    run = root / "cross-bf16-mixed"
    yield "bf16 against CPU fp32: gradients", partial(check_gradients, run, torch.bfloat16, 0.05)
    yield "ascent direction, bf16 against fp32", partial(check_ascent, run, torch.bfloat16)
    yield "ascent direction, fp16 against fp32", partial(check_ascent, run, torch.float16)
    yield "SIGKILL and resume, bf16", partial(check_resume, root)
    devices = min(torch.cuda.device_count(), 2)
    ddp = [
        f"trainer.devices={devices}",
        "trainer.strategy=ddp",
        "aux=mnrl",
        "backbone.activation_checkpointing=true",
    ]
    yield (
        f"DDP on {devices} GPU, MNRL, checkpointing",
        partial(check_training, root, "cross", "bf16-mixed", *ddp),
    )
    yield "out of memory", partial(check_out_of_memory, root)


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("error: torch sees no CUDA GPU, so there is nothing to check. `make test` covers the CPU.")
    os.environ["HF_HUB_OFFLINE"] = "1"
    started = time.perf_counter()
    table = Table(
        "check", "measured", "result", title=f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    )
    passed = []
    with tempfile.TemporaryDirectory() as scratch:
        write_random_backbone(Path(scratch) / "backbone", hidden=256, layers=4)
        for name, check in checks(Path(scratch)):
            try:
                measured, is_good = check()
            except (subprocess.CalledProcessError, sloth.SlothError) as error:
                measured, is_good = getattr(error, "stderr", str(error))[-1500:], False
            table.add_row(name, measured, "ok" if is_good else "FAILED")
            passed.append(is_good)
    stdout.print(table)
    stdout.print(f"{sum(passed)} of {len(passed)} checks passed in {time.perf_counter() - started:.0f} s.")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()

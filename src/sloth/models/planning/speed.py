"""Measuring how fast this machine trains. Speeds are in floating-point operations a second."""

import time
from functools import cache

from sloth.config.settings import Settings

CPU_SPEED = 1e11  # where it is not measured
GPU_SPEED = 1e13  # small batches leave a GPU mostly idle
# Besides its products, a step spends time on attention, norms, activations and casts. A thread gets
# through that part as fast as if it did the products again at this speed.
OTHER_WORK_SPEED = 3.5e11
MEASUREMENTS = 20  # of which the fastest counts


def machine_speed(settings: Settings) -> float:
    """Return the speed of a run's training steps. Without a budget, it is that of the CPU."""
    import torch  # slow to import, so a mistake in the config or the data does not wait for it

    from sloth.models.devices import has_fast_bf16

    trainer = settings.trainer
    if settings.budget and trainer.accelerator != "cpu" and torch.cuda.is_available():
        return GPU_SPEED
    if trainer.is_distributed:
        return CPU_SPEED  # not measured, since all processes must plan alike
    in_bf16 = trainer.precision == "bf16-mixed" or (trainer.precision == "auto" and has_fast_bf16("cpu"))
    return cpu_speed(in_bf16)


@cache
def cpu_speed(in_bf16: bool) -> float:
    """Estimate a training step's speed by timing the product that it runs. It takes a tenth of a second."""
    import torch

    from sloth.models.backbones.linear import Linear
    from sloth.models.randomness import seeded
    from sloth.models.threads import within_quota

    with seeded(0):  # which leaves the caller's random numbers alone
        layer = Linear(384, 1536)
    x = torch.ones(512, layer.in_features)
    durations = []
    with within_quota(), torch.no_grad(), torch.autocast("cpu", enabled=in_bf16):
        threads = torch.get_num_threads()
        if in_bf16:
            x = x.bfloat16()
        for _ in range(MEASUREMENTS):
            started_at = time.perf_counter()
            layer(x)
            durations.append(time.perf_counter() - started_at)
    product_speed = 2 * x.numel() * layer.out_features / min(durations)
    return 1 / (1 / product_speed + 1 / (threads * OTHER_WORK_SPEED))

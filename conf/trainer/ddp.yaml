# Data-parallel training on all the GPUs of this machine.
accelerator: gpu
devices: auto
strategy: ddp

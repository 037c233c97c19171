# Data-parallel training in two processes on the CPU, to try distributed code without GPUs.
accelerator: cpu
devices: 2
strategy: ddp

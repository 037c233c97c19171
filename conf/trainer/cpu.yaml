# Train on the CPU, even if there is a GPU.
accelerator: cpu
devices: 1

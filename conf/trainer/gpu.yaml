# Train on one GPU, and fail if there is none.
accelerator: gpu
devices: 1

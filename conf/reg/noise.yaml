# The task's loss a second time, on input embeddings with uniform noise added.
noise:
  _target_: sloth.losses.noise.Noise
  weight: 0.01
  radius: 0.01

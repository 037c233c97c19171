# Matryoshka training: apply the task's loss to prefixes of the vectors too, so that they can be truncated.
matryoshka:
  _target_: sloth.losses.matryoshka.Matryoshka
  weight: 1.0
  # The numbers of leading dimensions. null means 32, 64, 128 and so on, below the model's size.
  widths: null

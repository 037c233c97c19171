# The task's loss on the first dimensions of the vectors too, so that they can be cut short.
matryoshka:
  _target_: sloth.losses.matryoshka.Matryoshka
  weight: 1.0
  widths: null          # null: 32, 64, 128... below the model's own

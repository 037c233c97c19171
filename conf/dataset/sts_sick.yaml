# STS, with SICK rescaled to 0-5 as extra data of lower weight for the same head.
_target_: sloth.lightning.SlothDataModule
name: sts_sick
weights: {sts: 1.0, sick_as_sts: 0.3}

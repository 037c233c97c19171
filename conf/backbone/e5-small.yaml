# E5-small: a twelve-layer English sentence encoder.
name: intfloat/e5-small-v2

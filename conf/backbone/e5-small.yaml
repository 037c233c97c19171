name: intfloat/e5-small-v2

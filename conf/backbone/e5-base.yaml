# E5-base: an English sentence encoder of BERT-base's size.
name: intfloat/e5-base-v2

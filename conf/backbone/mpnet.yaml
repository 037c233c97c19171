# MPNet: an English sentence encoder of BERT-base's size.
name: sentence-transformers/all-mpnet-base-v2

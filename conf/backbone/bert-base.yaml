# BERT-base, uncased: the backbone of the papers.
name: google-bert/bert-base-uncased

# A multilingual sentence encoder of BERT-base's size, for about 50 languages.
name: sentence-transformers/paraphrase-multilingual-mpnet-base-v2

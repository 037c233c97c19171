# The rows of docs/results.md, by task and by folder in results/. Scores are in points.
# A run does not record its processor, so that stands here.
sts:
  bert-sts: {label: BERT-base, papers: 88.32, target: 88.8, processor: EPYC}
  roberta-sts: {label: RoBERTa-base, papers: "89.59, their best", target: 91.0, processor: EPYC}
  siamese-sts: {label: siamese MiniLM, papers: "34.8, on test", target: 88.0, processor: EPYC}
sst:
  bert-sst: {label: BERT-base, papers: 51.0, target: 51.5, processor: EPYC}

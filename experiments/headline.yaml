# The rows of docs/results.md, by task and by folder in results/. Scores are in points.
# A run does not record its processor, so that stands here. `papers` may be left out.
sts:
  large-sts: {label: RoBERTa-large from MNLI, papers: "89.59, their best", processor: Xeon}
  bert-sts: {label: BERT-base, papers: 88.32, processor: Zen 4}
  bert-sts-short: {label: "BERT-base, two epochs", papers: 88.32, processor: Zen 3}
  bert-sts-smart: {label: "BERT-base, two epochs, SMART", papers: 89.43, processor: Zen 3}
  roberta-sts: {label: RoBERTa-base, papers: "89.59, their best", processor: Zen 5}
  siamese-sts: {label: siamese MiniLM, papers: "34.8, Chin et al. on test", processor: Zen 5}
  ensemble-sts: {label: ensemble of the two above, papers: "89.59, their best", processor: Zen 5}
  student-sts: {label: MiniLM distilled from the ensemble, papers: "89.59, their best", processor: Zen 5}
  untaught-sts: {label: the same MiniLM without a teacher, papers: "89.59, their best", processor: Zen 3}
sst:
  top-sst: {label: "RoBERTa-large, top 12 layers", papers: "53.95, their best", processor: Zen 3}
  modern-sst: {label: "ModernBERT-large, top 20 layers", papers: "53.95, their best", processor: Zen 3}
  ensemble-sst: {label: ensemble of the two above, papers: "53.95, their best", processor: Zen 3}
  large-sst: {label: RoBERTa-large, papers: "53.95, their best", processor: Xeon}
  bert-sst: {label: BERT-base, papers: 51.0, processor: Zen 4}
  roberta-sst: {label: RoBERTa-base, papers: "53.95, their best", processor: Zen 5}
  averaged-sst: {label: "RoBERTa-base, layer decay and averaged weights", papers: "53.95, their best", processor: Zen 3}
  student-sst: {label: MiniLM distilled from the row above, papers: "53.95, their best", processor: Zen 3}
  untaught-sst: {label: the same MiniLM without a teacher, papers: "53.95, their best", processor: Zen 3}
quora:
  deep-quora: {label: "cross-encoder MiniLM, twelve layers", papers: "91.47, on other data", processor: Zen 3}
  minilm-quora: {label: cross-encoder MiniLM, papers: "91.47, on other data", processor: Zen 5}
  siamese-quora: {label: siamese MiniLM, papers: "74.5, Chin et al. on test", processor: Zen 5}
cfimdb:
  modern-cfimdb: {label: "ModernBERT-large, top 12 layers", papers: "96.6, the course's reference", processor: Zen 4}
  roberta-cfimdb: {label: RoBERTa-base, papers: "96.6, the course's reference", processor: Xeon}
  bert-cfimdb: {label: BERT-base, papers: "96.6, the course's reference", processor: Zen 5}

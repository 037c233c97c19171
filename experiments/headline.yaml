# The rows of docs/results.md, by task and by folder in results/.
# A run does not record its processor, so that stands here.
sts:
  large-sts: {label: RoBERTa-large from MNLI, processor: Xeon}
  bert-sts: {label: BERT-base, processor: Zen 4}
  bert-sts-short: {label: "BERT-base, two epochs", processor: Zen 3}
  bert-sts-smart: {label: "BERT-base, two epochs, SMART", processor: Zen 3}
  roberta-sts: {label: RoBERTa-base, processor: Zen 5}
  siamese-sts: {label: siamese MiniLM, processor: Zen 5}
  ensemble-sts: {label: ensemble of the two above, processor: Zen 5}
  student-sts: {label: MiniLM distilled from the ensemble, processor: Zen 5}
  untaught-sts: {label: the same MiniLM without a teacher, processor: Zen 3}
sst:
  top-sst: {label: "RoBERTa-large, top 12 layers", processor: Zen 3}
  modern-sst: {label: "ModernBERT-large, top 20 layers", processor: Zen 3}
  ensemble-sst: {label: ensemble of the two above, processor: Zen 3}
  large-sst: {label: RoBERTa-large, processor: Xeon}
  bert-sst: {label: BERT-base, processor: Zen 4}
  roberta-sst: {label: RoBERTa-base, processor: Zen 5}
  averaged-sst: {label: "RoBERTa-base, layer decay and averaged weights", processor: Zen 3}
  student-sst: {label: MiniLM distilled from the row above, processor: Zen 3}
  untaught-sst: {label: the same MiniLM without a teacher, processor: Zen 3}
quora:
  deep-quora: {label: "cross-encoder MiniLM, twelve layers", processor: Zen 3}
  minilm-quora: {label: cross-encoder MiniLM, processor: Zen 5}
  siamese-quora: {label: siamese MiniLM, processor: Zen 5}
cfimdb:
  modern-cfimdb: {label: "ModernBERT-large, top 12 layers", processor: Zen 4}
  roberta-cfimdb: {label: RoBERTa-base, processor: Xeon}
  bert-cfimdb: {label: BERT-base, processor: Zen 5}

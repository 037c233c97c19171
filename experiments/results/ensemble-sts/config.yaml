models:
- runs/roberta-sts
- runs/roberta-sts
- runs/siamese-sts
data: data/sts/sts-dev.csv

# RoBERTa-base.
name: FacebookAI/roberta-base

# RoBERTa-large.
name: FacebookAI/roberta-large

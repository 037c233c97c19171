name: FacebookAI/roberta-large

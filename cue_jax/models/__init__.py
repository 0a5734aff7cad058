"""One encoder and one head for BERT, RoBERTa, DistilBERT and ALBERT, and their checkpoints."""

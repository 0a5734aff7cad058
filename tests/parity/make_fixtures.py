"""Writes the tiny checkpoints in tests/fixtures, with what PyTorch computes on them.

python -m tests.parity.make_fixtures
"""

import csv
import json

import tokenizers
import torch
import transformers

from tests.parity import reference
from tests.support import FIXTURES, PAIRS, REVIEWS, SINGLES

SIZES = {"vocab_size": 400, "max_position_embeddings": 66, "initializer_range": 0.3}
LAYERS = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2}
LABELS = {"id2label": {0: "NEGATIVE", 1: "NEUTRAL", 2: "POSITIVE"}}


def tokenizer_for(family, texts):
    if family == "roberta":
        trained = tokenizers.ByteLevelBPETokenizer()
        trained.train_from_iterator(texts, 400, special_tokens=["<s>", "<pad>", "</s>", "<unk>", "<mask>"])
        model = json.loads(trained.to_str())["model"]
        return transformers.RobertaTokenizer(vocab=model["vocab"], merges=list(map(tuple, model["merges"])))
    if family == "albert":
        trained = tokenizers.SentencePieceUnigramTokenizer()
        special = ["<pad>", "<unk>", "[CLS]", "[SEP]", "[MASK]"]
        trained.train_from_iterator([text.lower() for text in texts], 400, special_tokens=special, unk_token="<unk>")
        return transformers.AlbertTokenizer(vocab=list(map(tuple, json.loads(trained.to_str())["model"]["vocab"])))
    trained = tokenizers.BertWordPieceTokenizer()
    trained.train_from_iterator([*texts, "[ ] < > / = ( )"] * 2, 400)
    kind = transformers.BertTokenizer if family == "bert" else transformers.DistilBertTokenizer
    return kind(vocab=trained.get_vocab())


def main():
    with REVIEWS.open(encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    configs = {
        "bert": transformers.BertConfig(**SIZES, **LAYERS, **LABELS),
        "roberta": transformers.RobertaConfig(**SIZES, **LAYERS, **LABELS, type_vocab_size=1, layer_norm_eps=1e-5),
        "albert": transformers.AlbertConfig(**SIZES, **LAYERS, **LABELS, embedding_size=8),
        "distilbert": transformers.DistilBertConfig(**SIZES, **LABELS, dim=16, hidden_dim=24, n_layers=3, n_heads=2),
    }
    for family, config in configs.items():
        torch.manual_seed(0)
        model, folder = transformers.AutoModelForSequenceClassification.from_config(config), FIXTURES / family
        with torch.no_grad():
            for weight in model.parameters():
                if weight.ndim == 1:  # Biases of 0 and scales of 1 would hide a mix-up among them.
                    weight += 0.1 * torch.randn_like(weight)
        model.save_pretrained(folder)
        tokenizer_for(family, texts).save_pretrained(folder)
        (folder / "tokenizer.json").write_text(json.dumps(json.loads((folder / "tokenizer.json").read_text())))
        expected = {}
        for name, rows in (("singles", SINGLES), ("pairs", PAIRS)):
            parts = reference.attention_and_gradient(*reference.load(folder), rows, [0, 1, 2, 0])
            expected[name] = dict(zip(("logits", "attention", "gradient"), (p.tolist() for p in parts), strict=True))
        (folder / "pytorch.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main()

"""Writes the tiny checkpoints that tests/fixtures lacks, with what PyTorch computes on them.

python -m tests.parity.make_fixtures
"""

import csv
import json

import tokenizers
import torch
import transformers

from tests.parity import reference
from tests.support import FAMILIES, FIXTURES, PAIRS, REVIEWS, SCRIPTS

SIZES = {"vocab_size": 400, "max_position_embeddings": 66, "initializer_range": 0.3}
LAYERS = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2}
LABELS = {"id2label": {0: "NEGATIVE", 1: "NEUTRAL", 2: "POSITIVE"}}
LIKE_ROBERTA = {"type_vocab_size": 1, "layer_norm_eps": 1e-5}
# Windows and buckets are so small that a sentence goes past them.
SETTINGS = {
    "bert": {},
    "roberta": LIKE_ROBERTA,
    "albert": {"embedding_size": 8},
    "distilbert": {"dim": 16, "hidden_dim": 24, "n_layers": 3, "n_heads": 2},
    "xlm-roberta": LIKE_ROBERTA,
    "camembert": LIKE_ROBERTA,
    "electra": {"embedding_size": 8},
    "mpnet": {},
    "deberta-v2": {
        "relative_attention": True,
        "position_biased_input": False,
        "pos_att_type": ["p2c", "c2p"],
        "share_att_key": True,
        "norm_rel_ebd": "layer_norm",
        "position_buckets": 8,
        "max_relative_positions": 16,
    },
    "modernbert": {
        "max_position_embeddings": 2048,
        "local_attention": 8,
        "global_attn_every_n_layers": 2,
        "classifier_pooling": "mean",
        "pad_token_id": 0,
        "cls_token_id": 2,
        "bos_token_id": 2,
        "sep_token_id": 3,
        "eos_token_id": 3,
    },
}
_ROBERTAS, _BERTS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"], ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def _unigram(texts, special, unknown):
    trained = tokenizers.SentencePieceUnigramTokenizer()
    trained.train_from_iterator(texts, 400, special_tokens=special, unk_token=unknown)
    return list(map(tuple, json.loads(trained.to_str())["model"]["vocab"]))


def tokenizer_for(family, texts):
    if family in ("roberta", "modernbert"):
        trained = tokenizers.ByteLevelBPETokenizer()
        trained.train_from_iterator(texts, 400, special_tokens=_ROBERTAS if family == "roberta" else _BERTS)
        if family == "roberta":
            model = json.loads(trained.to_str())["model"]
            return transformers.RobertaTokenizer(vocab=model["vocab"], merges=list(map(tuple, model["merges"])))
        backend = tokenizers.Tokenizer.from_str(trained.to_str())
        backend.post_processor = tokenizers.processors.TemplateProcessing(
            "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:0 [SEP]:0", [("[CLS]", 2), ("[SEP]", 3)]
        )
        roles = {f"{token[1:-1].lower()}_token": token for token in _BERTS}
        return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **roles)
    if family == "albert":
        special = ["<pad>", "<unk>", "[CLS]", "[SEP]", "[MASK]"]
        return transformers.AlbertTokenizer(vocab=_unigram([text.lower() for text in texts], special, "<unk>"))
    if family == "xlm-roberta":
        return transformers.XLMRobertaTokenizer(vocab=_unigram(texts, _ROBERTAS, "<unk>"))
    if family == "deberta-v2":
        return transformers.DebertaV2Tokenizer(vocab=_unigram(texts, _BERTS, "[UNK]"))
    trained = tokenizers.BertWordPieceTokenizer()
    special = [*_ROBERTAS[:3], "[UNK]", "<mask>"] if family == "mpnet" else _BERTS
    trained.train_from_iterator([*texts, "[ ] < > / = ( )"] * 2, 400, special_tokens=special)
    kind = {"distilbert": transformers.DistilBertTokenizer, "mpnet": transformers.MPNetTokenizer}
    return kind.get(family, transformers.BertTokenizer)(vocab=trained.get_vocab())


def random_model(family, kind=transformers.AutoModelForSequenceClassification, **changes):
    torch.manual_seed(0)
    settings = SIZES | LABELS | (LAYERS if family != "distilbert" else {}) | SETTINGS[family] | changes
    model = kind.from_config(transformers.AutoConfig.for_model(family, **settings))
    with torch.no_grad():
        for weight in model.parameters():
            if weight.ndim == 1:  # Biases of 0 and scales of 1 would hide a mix-up among them.
                weight += 0.1 * torch.randn_like(weight)
    return model.eval()


def main():
    with REVIEWS.open(encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file)] + [text for (text,) in SCRIPTS] * 2
    for family in (family for family in FAMILIES if not (FIXTURES / family).exists()):
        folder = FIXTURES / family
        random_model(family).save_pretrained(folder)
        tokenizer_for(family, texts).save_pretrained(folder)
        (folder / "tokenizer.json").write_text(json.dumps(json.loads((folder / "tokenizer.json").read_text())))
        expected = {}
        for name, rows in (("scripts", SCRIPTS), ("pairs", PAIRS)):
            parts = reference.attention_and_gradient(*reference.load(folder), rows, [0, 1, 2, 0])
            expected[name] = dict(zip(("logits", "attention", "gradient"), (p.tolist() for p in parts), strict=True))
        (folder / "pytorch.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main()

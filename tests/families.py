"""Tiny random checkpoints of each family, written by Transformers itself."""

import torch
import transformers

SHAPE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
SHAPE |= {"max_position_embeddings": 130, "initializer_range": 0.2}
FAMILIES = {
    "bert": {},
    "distilbert": {"hidden_dim": 64},
    "modernbert": {
        **{"num_hidden_layers": 3, "global_attn_every_n_layers": 2, "local_attention": 8, "mlp_dropout": 0.1},
        **{"pad_token_id": 0, "cls_token_id": 2, "bos_token_id": 2, "sep_token_id": 3, "eos_token_id": 3},
    },
    "mpnet": {},
    "deberta-v2": {"relative_attention": True, "position_buckets": 16, "pos_att_type": ["p2c", "c2p"]}
    | {"position_biased_input": False, "pooler_hidden_size": 32},
    "electra": {"embedding_size": 16},
    "albert": {"embedding_size": 16},
}
TEXTS = ["the cat", "where is my order? " * 40, "Ünï 東京 Привет", "A tortoise lives long, and so do I."]
PAIRS = [(a, b) for a in TEXTS for b in TEXTS[1:3]]


def write_checkpoint(folder, tiny_bert, family, kind="AutoModel", **config):
    """With the tokenizer of `tiny_bert`."""
    segments = ["token_type_ids"] if family in ("bert", "electra", "albert") else []
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=transformers.AutoTokenizer.from_pretrained(tiny_bert).backend_tokenizer,
        model_input_names=["input_ids", *segments, "attention_mask"],
        model_max_length=100,
        **{f"{role}_token": f"[{role.upper()}]" for role in ("pad", "cls", "sep", "mask")},
    )
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    keys = SHAPE | FAMILIES.get(family, {}) | {"vocab_size": len(tokenizer)} | config
    model = getattr(transformers, kind).from_config(transformers.AutoConfig.for_model(family, **keys))
    for name, parameter in model.named_parameters():  # or a forgotten bias or norm would go unnoticed
        parameter.data += 0.1 * torch.randn_like(parameter) * (parameter.ndim == 1 or "class" in name)
    model.save_pretrained(folder)
    return folder


def write_sentence_model(folder, tiny_bert, pooling, family="bert"):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    encoder = modules.Transformer(
        str(write_checkpoint(folder / "source", tiny_bert, family)), max_seq_length=24
    )
    layers = [modules.Pooling(32, pooling), modules.Dense(32, 20), modules.LayerNorm(20), modules.Normalize()]
    prompts = {"prompts": {"query": "query: ", "document": "passage: "}, "default_prompt_name": "query"}
    SentenceTransformer(modules=[encoder, *layers], device="cpu", **prompts).save(
        str(folder), create_model_card=False
    )
    return folder


@torch.no_grad()
def their_logits(name, rows):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = (tokenizer([row], truncation=True, return_tensors="pt") for row in rows)
    return torch.cat([model(**each).logits for each in inputs])

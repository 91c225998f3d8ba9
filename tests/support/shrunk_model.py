"""shrunk_model.py OUTPUT TEXT FOLDER...: save each model's architecture, tiny and with random weights.

It runs where transformers is, and prints what each predicts after the text.
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

output, text, *folders = sys.argv[1:]
for folder in map(Path, folders):
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = AutoConfig.from_pretrained(folder, num_hidden_layers=4, initializer_range=0.2, **sizes)
    for by_layer in {"layer_types", "no_rope_layers"} & vars(config).keys():
        setattr(config, by_layer, getattr(config, by_layer)[:4])
    if config.model_type == "granite":  # or the embedding would outweigh the layers
        config.embedding_multiplier, config.attention_multiplier, config.logits_scaling = 2.0, 0.1, 0.5
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    for part in (model, tokenizer):
        part.save_pretrained(Path(output, folder.name))
    tokens = tokenizer(text, return_tensors="pt").input_ids
    best = model.float()(tokens).logits[0, -1].log_softmax(-1).topk(3)
    facts = {"tokens": tokens.shape[1], "next": tokenizer.decode(best.indices[0]), "logprobs": best.values.tolist()}
    print(json.dumps({"name": folder.name, **facts}))

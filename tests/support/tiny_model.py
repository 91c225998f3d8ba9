"""A GGUF file of a few kilobytes that always gives one reply, so that Ollama's real renderers and parsers can be tried."""

import gguf
import numpy as np
from gguf.vocab import bytes_to_unicode

END = "<|endoftext|>"


def write_gguf(path, pieces=("Hello", " there."), jinja="", architecture="llama", starts=None, **metadata):
    """The reply is `pieces`, a token each, all different. `starts` maps other ends of a prompt to their replies."""
    replies = {None: pieces, **(starts or {})}
    alphabet = list(bytes_to_unicode().values())
    tokens, following = [*alphabet, "ĠĠ", END], {}
    special = len(tokens) - 1
    for start, reply in replies.items():
        chain = [start, *reply, END]
        tokens += [piece for piece in dict.fromkeys(chain) if piece and piece not in tokens[special:]]
        following.update(zip(chain, chain[1:], strict=False))
    # A token stands for one direction, and its successor's output row points that way. All other tokens share one.
    width = 64
    directions = {token: number for number, token in enumerate(following)}
    embedding, output = np.zeros((2, len(tokens), width), np.float32)
    for number, token in enumerate(tokens):
        embedding[number, directions.get(token, 0) if number > special else 0] = 1
    for token, successor in following.items():
        output[tokens.index(successor, special), directions[token]] = 10

    writer = gguf.GGUFWriter(path, architecture)
    writer.add_context_length(metadata.pop("context_length", 8192))
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    kinds = [gguf.TokenType.NORMAL] * special + [gguf.TokenType.CONTROL]
    writer.add_token_types(kinds + [gguf.TokenType.USER_DEFINED] * (len(tokens) - len(kinds)))
    writer.add_token_merges(["Ġ Ġ"])
    writer.add_bos_token_id(special)
    writer.add_eos_token_id(special)
    writer.add_add_bos_token(False)
    if jinja:
        writer.add_chat_template(jinja)
    for key, value in metadata.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    writer.add_tensor("token_embd.weight", embedding)
    writer.add_tensor("output.weight", output)
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros((width, width), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path

"""A GGUF file that always gives one reply, so that Ollama's real renderers and parsers can be tried."""

import gguf
import numpy as np
from gguf.vocab import bytes_to_unicode

END = "<|endoftext|>"
CHATML = (
    "{% for each in messages %}<|im_start|>{{ each.role }}\n{{ each.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant{{ '\\n' }}"
)


def write_gguf(path, pieces=("Hello", " there."), jinja="", architecture="llama", padding=0, **metadata):
    """The reply is `pieces`, a token each, all different. `padding` is about how many more weights it should have."""
    tokens = [*bytes_to_unicode().values(), "ĠĠ", END, *pieces]
    special = tokens.index(END)
    following = dict(zip([None, *pieces], [*pieces, END], strict=True))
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
    inner = width + padding // (3 * width)
    writer.add_feed_forward_length(inner)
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
    shapes = {"ffn_gate": (inner, width), "ffn_up": (inner, width), "ffn_down": (width, inner)}
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", *shapes):
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros(shapes.get(name, (width, width)), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path

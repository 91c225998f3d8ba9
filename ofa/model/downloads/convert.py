"""Write a GGUF file from the safetensors of a model that Ollama can run but cannot convert."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from gguf import GGMLQuantizationType
from numpy.typing import NDArray
from tqdm import tqdm

from ofa.common.cores import polite_cores

ARCHITECTURES = {"GraniteForCausalLM": gguf.MODEL_ARCH.GRANITE, "SmolLM3ForCausalLM": gguf.MODEL_ARCH.SMOLLM3}
QUANTISATIONS = ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "F16", "BF16")
# config.json's keys, under GGUF's names.
_INTEGER_KEYS = {
    "vocab_size": "vocab_size",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "block_count": "num_hidden_layers",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
}
_FLOAT_KEYS = {
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "rope.freq_base": "rope_theta",
    "attention.scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}
# llama.cpp's name for each way to split text, by the steps in tokenizer.json. Both families' Split is Llama 3's.
_PRE_TOKENIZERS = {("ByteLevel",): "gpt-2", ("Digits", "ByteLevel"): "refact", ("Split", "ByteLevel"): "llama-bpe"}
_VALUES_AT_ONCE = 1 << 18  # so that each step of quantising works in the CPU's cache


class _Tensor(NamedTuple):
    name: str
    stored_as: GGMLQuantizationType
    shape: tuple[int, ...]
    rows: NDArray[np.uint8]


def read_config(folder: Path) -> dict[str, Any]:
    """Return config.json, with its RoPE settings moved to the top level."""
    config: dict[str, Any] = json.loads((folder / "config.json").read_bytes())
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    return {**config, **rope, "rope_type": rope.get("rope_type", rope.get("type", "default"))}


def check_config(config: Mapping[str, Any]) -> None:
    """Raise ValueError for a model whose settings the GGUF file would not express."""
    if missing := [key for key in _INTEGER_KEYS.values() if not isinstance(config.get(key), int)]:
        raise ValueError(f"config.json has no {missing[0]}")
    if config["rope_type"] != "default":
        raise ValueError(f"its positions are scaled by {config['rope_type']}")
    if config.get("no_rope_layer_interval", 4) != 4 or config.get("use_sliding_window"):
        raise ValueError("its layers are not laid out as the published model's")


def convert(folder: Path, target: Path, quantisation: str) -> None:
    """Write the safetensors model in `folder` to `target` as a GGUF file."""
    config = read_config(folder)
    architecture = ARCHITECTURES[config["architectures"][0]]
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quantisation}"])
    for key, source in _INTEGER_KEYS.items():
        writer.add_uint32(f"{writer.arch}.{key}", config[source])
    for key, source in _FLOAT_KEYS.items():
        if source in config:
            writer.add_float32(f"{writer.arch}.{key}", config[source])
    _add_tokenizer(writer, folder, config["vocab_size"])

    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    plan = []
    for tensor in _map_tensors(folder):
        name = names.get_name(tensor.name, (".weight", ".bias"))
        if name is None:
            raise ValueError(f"it has an unknown tensor, {tensor.name}")
        kind = _stored_type(name, tensor.shape, GGMLQuantizationType[quantisation])
        size = gguf.quant_shape_to_byte_shape(tensor.shape, kind)
        writer.add_tensor_info(name, size, np.dtype(np.uint8), int(np.prod(size)), kind)
        plan.append((tensor, _row_order(name, tensor.shape[0], config), kind))
    if f"blk.{config['num_hidden_layers'] - 1}.ffn_down.weight" not in writer.tensors[0]:
        raise ValueError("some of its weights are missing")

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    with ThreadPoolExecutor(polite_cores(os.environ)) as pool:
        for step in tqdm(plan, "Converting", unit=" tensors", disable=None, leave=False):
            writer.write_tensor_data(_quantise(pool, *step))
    writer.close()


def _map_tensors(folder: Path) -> Iterator[_Tensor]:
    """Yield each tensor, memory-mapped. The safetensors package cannot hand bfloat16 to NumPy."""
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            entries = json.loads(file.read(min(length, path.stat().st_size)))
        entries.pop("__metadata__", None)
        data = np.asarray(np.memmap(path, mode="r", offset=8 + length))
        for name, entry in entries.items():
            if entry["dtype"] not in ("F32", "F16", "BF16"):
                raise ValueError(f"its weights are already quantised, as {entry['dtype']}")
            if entry["data_offsets"][1] > len(data):
                raise ValueError(f"{path.name} ends too early")
            rows = data[slice(*entry["data_offsets"])].reshape(entry["shape"][0], -1)
            yield _Tensor(name, GGMLQuantizationType[entry["dtype"]], tuple(entry["shape"]), rows)


def _stored_type(name: str, shape: tuple[int, ...], wanted: GGMLQuantizationType) -> GGMLQuantizationType:
    """Return the type in which to store one tensor, which may be more precise than the one wanted."""
    block, _ = gguf.GGML_QUANT_SIZES[wanted]
    if len(shape) == 1 or shape[-1] % block:
        return GGMLQuantizationType.F32
    # These two tensors choose each token, so they stay precise. Reading a prompt hardly touches them.
    return GGMLQuantizationType.Q8_0 if block > 1 and name in ("token_embd.weight", "output.weight") else wanted


def _row_order(name: str, rows: int, config: Mapping[str, Any]) -> NDArray[np.intp]:
    """Return the order in which to write a tensor's rows.

    Transformers rotates row i of a head with row i + half, and llama.cpp rotates neighbours.
    """
    order = np.arange(rows)
    if ".attn_q." not in name and ".attn_k." not in name:
        return order
    size = config["hidden_size"] // config["num_attention_heads"]
    position = order % size
    return np.asarray(order - position + position // 2 + position % 2 * (size // 2))


def _quantise(
    pool: ThreadPoolExecutor, tensor: _Tensor, order: NDArray[np.intp], kind: GGMLQuantizationType
) -> NDArray[Any]:
    def part(rows: NDArray[np.intp]) -> NDArray[Any]:
        return gguf.quantize(gguf.dequantize(tensor.rows[rows], tensor.stored_as), kind)

    parts = np.array_split(order, min(len(order), 1 + int(np.prod(tensor.shape)) // _VALUES_AT_ONCE))
    return np.concatenate(list(pool.map(part, parts)))


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    pre_tokenizer = tokenizer["pre_tokenizer"]
    steps = tuple(step["type"] for step in pre_tokenizer.get("pretokenizers", [pre_tokenizer]))
    if steps not in _PRE_TOKENIZERS:
        raise ValueError(f"its tokenizer splits text by {' and '.join(steps)}")
    tokens = [(f"[PAD{number}]", gguf.TokenType.UNUSED) for number in range(size)]
    for text, number in tokenizer["model"]["vocab"].items():
        tokens[number] = (text, gguf.TokenType.NORMAL)
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_PRE_TOKENIZERS[steps])
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    special = gguf.SpecialVocab(folder, load_merges=True)
    special.add_special_token.setdefault("bos", False)  # Otherwise llama.cpp adds one, as Llama 3 wants.
    special.add_to_gguf(writer, quiet=True)

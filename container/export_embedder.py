"""Export a sentence-transformers model, pooling included, to int8 ONNX: export_embedder.py NAME DIR."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import onnx
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.transformers.fusion_options import FusionOptions
from onnxruntime.transformers.optimizer import optimize_model
from sentence_transformers import SentenceTransformer

# These families were trained with these query and passage prefixes, which their files do not record.
PREFIXES = {"e5-": ("query: ", "passage: "), "bge-": ("Represent this sentence for searching relevant passages: ", "")}


class Pooled(torch.nn.Module):  # type: ignore[misc]
    """The model with its pooling and normalisation, so that the export gives finished vectors."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, attention_mask: Any) -> Any:
        features = self.model({"input_ids": input_ids, "attention_mask": attention_mask})
        return torch.nn.functional.normalize(features["sentence_embedding"], dim=1)


def everyday_axis(model: Any, prefix: str) -> dict[str, Any]:
    """Return the direction and offset along which the everyday examples average 1, and those about work -1."""
    examples = json.loads(Path(__file__).with_name("export_topics.json").read_text())
    everyday, work = (
        model.encode(examples[topic], prompt=prefix, normalize_embeddings=True).mean(axis=0)
        for topic in ("everyday", "work")
    )
    direction = 2 * (everyday - work) / ((everyday - work) ** 2).sum()
    return {"everyday_direction": direction.tolist(), "everyday_offset": float(direction @ (everyday + work) / 2)}


def fuse(path: str) -> None:
    """Fuse the graph's operators now, so that ONNX Runtime need not do it at every start."""
    options = FusionOptions("bert")
    options.disable_attention_mask()  # ofa embeds one text a run, so nothing is padded
    # On a CPU these are slower than the steps that they replace.
    options.enable_skip_layer_norm = options.enable_bias_skip_layer_norm = False
    options.enable_embed_layer_norm = options.enable_bias_gelu = False
    optimize_model(path, "bert", optimization_options=options, opt_level=0).save_model_to_file(path)


def export(name: str, folder: Path) -> None:
    model = SentenceTransformer(name, device="cpu", model_kwargs={"attn_implementation": "eager"}).eval()
    example = model.tokenizer(["an example", "a longer example of text"], padding=True, return_tensors="pt")
    inputs = ["input_ids", "attention_mask"]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        full_precision = f"{scratch}/model.onnx"
        torch.onnx.export(
            Pooled(model).eval(),
            tuple(example[key] for key in inputs),
            full_precision,
            input_names=inputs,
            output_names=["vector"],
            dynamic_axes={"vector": {0: "texts"}} | {key: {0: "texts", 1: "tokens"} for key in inputs},
            opset_version=17,
            dynamo=False,
        )
        fuse(full_precision)
        # Seven-bit weights, since processors without VNNI overflow on eight.
        quantize_dynamic(
            full_precision,
            folder / "model.onnx",
            weight_type=QuantType.QInt8,
            per_channel=True,
            reduce_range=True,
            use_external_data_format=True,  # so that the weights are mapped, and not parsed
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},  # which it cannot infer for fused steps
        )
    model.tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    query, passage = next((pair for family, pair in PREFIXES.items() if family in Path(name).name), ("", ""))
    description = {
        "name": name,
        "dimensions": model.get_sentence_embedding_dimension(),
        "query_prefix": model.prompts.get("query") or query,
        "passage_prefix": model.prompts.get("document") or passage,
        "max_tokens": model.max_seq_length,
    }
    description |= everyday_axis(model, description["query_prefix"])
    (folder / "embedder.json").write_text(json.dumps(description))


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]))

"""Work out whether a model fits the GPU, and with how much context."""

from __future__ import annotations

from collections.abc import Mapping

from ofa.config.models import DEMO_MODEL

_MIN_CONTEXT = 8192
_MAX_BYTES_FOR_CPU = 6 * 10**9  # A model with weights up to this size is quick enough on a CPU.


def context_sizes(largest: int) -> list[int]:
    """Return the context sizes to try, from `largest` down.

    None of the smaller ones is a round number, so a fitted size is never mistaken for one that a user asked for.
    """
    sizes = [largest]
    while (smaller := sizes[-1] * 3 // 4 // 512 * 512 + 256) >= _MIN_CONTEXT:
        sizes.append(smaller)
    return sizes


def fits(weights: int, gpu_bytes: int) -> bool:
    """Return whether that many bytes of weights fit the GPU, with room for the smallest context."""
    return weights * 1.05 + 10**9 <= gpu_bytes


def cpu_warning(model: str, installed: Mapping[str, int], was_given_gpus: bool) -> str:
    """Return the warning for a model that runs on the CPU. `installed` has the bytes of each model's weights."""
    hint = " Check the node's driver, and that the image was built with GPU=cuda or rocm." if was_given_gpus else ""
    quick = {name: size for name, size in installed.items() if size <= _MAX_BYTES_FOR_CPU < installed.get(model, 0)}
    return f"The model is running on the CPU.{hint}{_suggestion(quick, 'is quicker there')}"


def overflow_warning(model: str, installed: Mapping[str, int], gpu_bytes: int) -> str:
    """Return the warning for a model that only partly fits the GPU, naming one that would fit."""
    fitting = {name: size for name, size in installed.items() if fits(size, gpu_bytes) and name != model}
    advice = _suggestion(fitting, "fits") or " No installed model fits: `ofa models pull NAME` gets one."
    return (
        f"{model} has {installed.get(model, 0) / 1e9:.1f} GB of weights and does not fit the GPU's "
        f"{gpu_bytes / 1e9:.1f} GB with its context, so part of it runs slowly on the CPU.{advice}"
    )


def _suggestion(candidates: Mapping[str, int], advantage: str) -> str:
    """Return a sentence that recommends the largest candidate, or "" if there is none."""
    best = max(sorted(candidates.keys() - {DEMO_MODEL}), key=candidates.__getitem__, default="")
    return best and f" {best} {advantage}: start ofa with --model {best}."

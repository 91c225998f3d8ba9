"""Whether a model fits the GPU, and with how much context."""

from __future__ import annotations

from collections.abc import Mapping

from ofa.config.models import DEMO_MODEL

_LEAST_CONTEXT = 8192
_QUICK_ON_A_CPU = 6 * 10**9  # in bytes of weights


def context_sizes(largest: int) -> list[int]:
    """No smaller one is a round number, so a fitted size is never mistaken for one that somebody asked for."""
    sizes = [largest]
    while (smaller := sizes[-1] * 3 // 4 // 512 * 512 + 256) >= _LEAST_CONTEXT:
        sizes.append(smaller)
    return sizes


def fits(weights: int, gpu_bytes: int) -> bool:
    """With room for the least context."""
    return weights * 1.05 + 10**9 <= gpu_bytes


def cpu_warning(model: str, installed: Mapping[str, int], was_given_gpus: bool) -> str:
    """`installed` has the bytes of each chat model's weights."""
    hint = " Check the node's driver, and that the image was built with GPU=cuda or rocm." * was_given_gpus
    quick = {name: size for name, size in installed.items() if size <= _QUICK_ON_A_CPU < installed.get(model, 0)}
    return f"The model is running on the CPU.{hint}{_suggestion(quick, 'is quicker there')}"


def overflow_warning(model: str, installed: Mapping[str, int], gpu_bytes: int) -> str:
    fitting = {name: size for name, size in installed.items() if fits(size, gpu_bytes) and name != model}
    advice = _suggestion(fitting, "fits") or " No installed model fits: `ofa models pull NAME` gets one."
    return (
        f"{model} has {installed.get(model, 0) / 1e9:.1f} GB of weights and does not fit the GPU's "
        f"{gpu_bytes / 1e9:.1f} GB with its context, so part of it runs slowly on the CPU.{advice}"
    )


def _suggestion(candidates: Mapping[str, int], merit: str) -> str:
    best = max(sorted(candidates.keys() - {DEMO_MODEL}), key=candidates.__getitem__, default="")
    return best and f" {best} {merit}: start ofa with --model {best}."

"""The kinds of chat model that Ollama 0.24, the oldest in any image, can run and convert."""

from __future__ import annotations

# These are values of a GGUF file's general.architecture.
RUNNABLE = frozenset(
    """
    afmoe apertus arcee arctic arwkv7 baichuan bailingmoe bailingmoe2 bitnet bloom chatglm codeshell cohere2
    command-r dbrx deci deepseek deepseek2 deepseekocr dots1 ernie4_5 ernie4_5-moe exaone exaone4 falcon falcon-h1
    gemma gemma2 gemma3 gemma3n gemma4 glm4 glm4moe glm4moelite glmocr gpt-oss gpt2 gptneox gptoss granite
    granitehybrid granitemoe grok grovemoe hunyuan-dense hunyuan-moe internlm2 jais jamba laguna lfm2 lfm2moe llama
    llama4 mamba mamba2 minicpm minicpm3 minimax-m2 mistral3 mllama mpt nemotron nemotron_h nemotron_h_moe
    nemotron_h_omni olmo olmo2 olmo3 olmoe openelm orion pangu-embedded phi2 phi3 phimoe plamo plamo2 plm qwen qwen2
    qwen25vl qwen2moe qwen2vl qwen3 qwen35 qwen35moe qwen3moe qwen3next qwen3vl qwen3vlmoe refact rwkv6 rwkv6qwen2
    rwkv7 seed_oss smallthinker smollm3 solar stablelm starcoder starcoder2 xverse
    """.split()  # noqa: SIM905
)
# These are values of config.json's architectures, up to the "For" of ForCausalLM or ForConditionalGeneration.
CONVERTIBLE = frozenset(
    """
    Cohere DeepseekOCR DeepseekV3 Gemma Gemma2 Gemma3 Gemma3n Gemma4 Glm4MoeLite GlmOcr GptOss Laguna Lfm2 Lfm2Moe
    Lfm2Vl Llama Llama4 Ministral3 Mistral3 Mixtral Mllama NemotronH Olmo3 Phi3 Qwen2 Qwen2_5_VL Qwen3Next Qwen3VL
    Qwen3VLMoe Qwen3_5 Qwen3_5Moe
    """.split()  # noqa: SIM905
)
QUANTISATIONS = ("Q4_K_M", "Q4_K_S", "Q8_0", "F16")

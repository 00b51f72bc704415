"""Tiny random models and a word-level tokenizer, so that tests need no download."""

import copy
import random

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from nlcl.config.files import load_recipe
from nlcl.config.sections import DecodingConfig, ModelConfig
from nlcl.models.sharding import place_buffers, place_weights
from nlcl.policies.lm.loading import load_codec, load_for_training

WORDS = (
    "good fine nice kind calm bad awful rude loud tell me about the cat dog sun rain user assistant".split()
)
BAD = {"bad", "awful", "rude"}
VOCABULARY = ["<pad>", "<eos>", "<unk>", *WORDS, "<b>", "\n"]
PROMPTS = [
    f"{a} {b} {c}" for a in ("tell me", "about", "tell me about the") for b in WORDS[13:17] for c in WORDS[:5]
]

_COMMON = {"vocab_size": len(VOCABULARY), "eos_token_id": 1, "bos_token_id": 1, "pad_token_id": 0}
_LLAMA = _COMMON | {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 128,
}
_MIXED = {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
SHARING = {
    "gpt2": _COMMON | {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 128},
    "llama": _LLAMA,
    "qwen2": _LLAMA | {"tie_word_embeddings": True},
    "qwen3": _LLAMA | _MIXED | {"use_sliding_window": True},
    "mistral": _LLAMA | {"sliding_window": 3},
    "gemma3_text": _LLAMA | _MIXED,
}
PLAIN = {
    "bloom": _COMMON | {"hidden_size": 32, "n_layer": 2, "n_head": 4},  # its own attention code
    "gemma2": _LLAMA,  # soft-capped attention
    "granite": _LLAMA | {"logits_scaling": 4.0},  # scales its logits
    "lfm2": _LLAMA | {"layer_types": ["conv", "full_attention"]},  # convolves over tokens
}
_EXPERTS = _LLAMA | {"num_experts": 4, "num_experts_per_tok": 2}
EXPERTS = {
    "mixtral": _LLAMA | {"num_local_experts": 4},
    "qwen2_moe": _EXPERTS | {"moe_intermediate_size": 16, "shared_expert_intermediate_size": 16},
    "qwen3_moe": _EXPERTS | {"moe_intermediate_size": 16},
    "olmoe": _EXPERTS,
}
_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_GEMMA4 = {  # its last two layers borrow the keys and values of the first two
    "num_hidden_layers": 4,
    "num_kv_shared_layers": 2,
    "layer_types": _MIXED["layer_types"] * 2,
    "global_head_dim": 16,
    "vocab_size_per_layer_input": len(VOCABULARY),
    "hidden_size_per_layer_input": 8,
    "final_logit_softcapping": 30.0,
}
TOWERS = {
    "gemma3": {
        "text_config": _LLAMA | _MIXED | {"initializer_range": 0.2},
        "vision_config": _VISION | {"image_size": 8, "patch_size": 4},
        "mm_tokens_per_image": 4,
    },
    "gemma4": {
        "text_config": _LLAMA | _MIXED | _GEMMA4 | {"initializer_range": 0.2},
        "vision_config": _VISION | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 8},
    },
}


def tokenizer(encoder=False):
    backend = Tokenizer(models.WordLevel({word: i for i, word in enumerate(VOCABULARY)}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Split(" ", "removed")
    backend.decoder = decoders.WordPiece(cleanup=False)
    if encoder:
        backend.post_processor = processors.TemplateProcessing(
            single="<eos> $A <eos>", pair="<eos> $A <eos> $B <eos>", special_tokens=[("<eos>", 1)]
        )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", eos_token="<eos>", unk_token="<unk>"
    )


def language_model(kind="llama", spread=0.02, seed=0, **changes):
    torch.manual_seed(seed)
    keys = copy.deepcopy((SHARING | PLAIN | EXPERTS | TOWERS)[kind])  # a config may change nested ones
    config = transformers.AutoConfig.for_model(kind, initializer_range=spread, **keys | changes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def encoder_config(**changes):
    sizes = {"dim": 32, "hidden_dim": 64, "n_layers": 2, "n_heads": 4, "max_position_embeddings": 48}
    return transformers.DistilBertConfig(vocab_size=len(VOCABULARY), **sizes, **changes)


def save(model, folder, encoder=False):
    model.save_pretrained(folder)
    tokenizer(encoder).save_pretrained(folder)
    return str(folder)


def policy(kind="llama", device="cpu", **keys):
    """With wide weights and a LoRA that is not zero, so that a wrong mask or fold shows."""
    given = {
        "model": language_model(kind, 0.2),
        "tokenizer": tokenizer(),
        "prompts": "unused",
        "lora_rank": 4,
    }
    recipe = load_recipe(given | {"max_new_tokens": 12} | keys)
    settings = recipe.section(ModelConfig)
    codec = load_codec(settings, recipe.section(DecodingConfig))
    result = load_for_training(settings, codec, torch.device(device), keeps_reference=True)
    torch.manual_seed(1)
    for name, parameter in result.module.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.1)
    place_weights(result.module.parameters(), result.device, result.dtype)
    place_buffers(result.module, result.device)
    return result


def demonstrations(count=120, seed=0):
    rng = random.Random(seed)
    texts = [rng.choices(WORDS, k=rng.randint(2, 8)) for _ in range(count)]
    return [{"completion": " ".join(words), "label": not BAD & set(words)} for words in texts]


def says(word):
    def count(completions, **_):
        return [float(completion.split().count(word)) for completion in completions]

    count.__name__ = f"says_{word}"
    return count


says_good, says_bad = says("good"), says("bad")

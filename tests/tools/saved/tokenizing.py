"""Small tokenizers, trained here and saved by transformers as the publishers' are."""

import io
import json
from pathlib import Path

import sentencepiece
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as splitters
from transformers.models.qwen2 import tokenization_qwen2
from transformers.models.qwen3_5 import tokenization_qwen3_5

from tools.publishers import SPLITS

TEXTS = [
    "The licenses for most software are designed to take away your freedom to share it.",
    "<|im_start|>user\nIt's 12345 CamelCase words,  I'LL say:\n\n\tçà et là 中文 😀!<|im_end|>",
    "<think>so</think>x² = 3.14159/2;   \r\n done हिन्दी ",
]
CORPUS = Path("/usr/share/common-licenses/GPL-3").read_text().splitlines() + TEXTS * 20
CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
N_TRAINED = 700
[GPT4] = SPLITS["glm4"][1]
PATTERNS = {
    "llama-bpe": GPT4,
    "dbrx": GPT4,
    "glm4": GPT4,
    "qwen2": tokenization_qwen2.PRETOKENIZE_REGEX,
    "qwen35": tokenization_qwen3_5.PRETOKENIZE_REGEX,
    "tekken": SPLITS["tekken"][1][0],
    "gpt-4o": SPLITS["gpt-4o"][1][0],
}
ADDS_BOS = "llama-bpe", "tekken"


def splitter(pre):
    last = splitters.ByteLevel(add_prefix_space=False, use_regex=pre not in PATTERNS)
    if pre == "gpt-2":
        return last
    if pre == "smollm":
        first = splitters.Digits(individual_digits=True)
    elif pre in ("dbrx", "gpt-4o"):
        first = splitters.Split(Regex(PATTERNS[pre]), "removed", invert=True)
    else:
        first = splitters.Split(Regex(PATTERNS[pre]), "isolated")
    return splitters.Sequence([first, last])


def byte_level(pre):
    """It is trained without splitting, so that many merges cross the places where patterns do."""
    tokenizer = Tokenizer(models.BPE(ignore_merges=pre in (*ADDS_BOS, "glm4")))
    tokenizer.pre_tokenizer = splitters.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = splitters.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=N_TRAINED, initial_alphabet=alphabet, max_token_length=6, show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.add_special_tokens(["<|user|>" if pre == "glm4" else "<s>", "<|endoftext|>"])
    tokenizer.pre_tokenizer, tokenizer.decoder = splitter(pre), decoders.ByteLevel()
    tokenizer.post_processor = processors.ByteLevel()
    if pre in ADDS_BOS:
        bos = [("<s>", tokenizer.token_to_id("<s>"))]
        template = processors.TemplateProcessing("<s> $A", "<s> $A <s> $B", special_tokens=bos)
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    if pre.startswith("qwen"):
        tokenizer.normalizer = normalizers.NFC()
    start = {} if pre == "glm4" else {"bos_token": "<s>"}
    return transformers.TokenizersBackend(
        tokenizer_object=tokenizer, eos_token="<|endoftext|>", **start
    )


def of_pieces(family, folder):
    model = io.BytesIO()
    gemma = {"pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 3, "add_dummy_prefix": False}
    gemma |= {"bos_piece": "<bos>", "eos_piece": "<eos>", "control_symbols": ["<mask>"]}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        model_type="bpe",
        vocab_size=N_TRAINED,
        byte_fallback=True,
        character_coverage=0.99,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        num_threads=1,
        minloglevel=2,
        **(gemma if family == "gemma" else {}),
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    if family == "gemma":
        return transformers.GemmaTokenizer.from_pretrained(folder, add_bos_token=True)
    return transformers.LlamaTokenizer.from_pretrained(folder, add_bos_token=True, legacy=True)


def save_tokenizer(description, folder, is_old):
    family, *files = description.split()
    tokenizer = of_pieces(family, folder) if files else byte_level(family)
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.add_tokens(["<|im_start|>"], special_tokens=bool(files))
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>"})
    tokenizer.chat_template = {"default": CHATML, "tool use": "{{ tools }}"} if is_old else CHATML
    tokenizer.save_pretrained(folder, save_jinja_files=not is_old)
    if "model" not in files:
        (folder / "tokenizer.model").unlink(missing_ok=True)
    # Published folders have these, and the converter depends on them.
    path = folder / "tokenizer_config.json"
    config = json.loads(path.read_text())
    if "model" in files:
        added = json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
        config["added_tokens_decoder"] = {str(token.pop("id")): token for token in added}
    if family == "gpt-4o":
        config["tokenizer_class"] = "GPT2Tokenizer"
    path.write_text(json.dumps(config, indent=2))
    return tokenizer

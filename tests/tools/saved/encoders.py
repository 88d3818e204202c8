"""python -m tools.saved.encoders OUT [FOLDER...], in PyTorch's Python: see __init__.py."""

import io
import json
import logging
import sys
from pathlib import Path

import numpy as np
import sentencepiece
import torch
import transformers
from tokenizers import BertWordPieceTokenizer

from tools.saved import CONVERTER
from tools.saved.cases import ENCODERS
from tools.saved.make import SIZES, convert
from tools.saved.tokenizing import CORPUS, N_TRAINED

TEXTS = [
    "The licenses for most software are designed to take away your freedom to share it.",
    "query: how much protein should a female eat",
    "Crème brûlée, ÇA VA? Straße, İstanbul, Ångström; cafe\u0301 and Vie\u0323\u0302t.",
    "東京は日本の首都です。北京是中国的首都。서울은 한국의 수도입니다.",
    "I love it 😀👍🏽 👨\u200d👩\u200d👧 🇫🇷!!! ★★★",
    "Быстрая лиса. Γρήγορη ΟΔΟΣ. مرحبا بالعالم. हिन्दी भाषा. สวัสดีครับ",
    "\ufeff  tabs\tand\r\nlines,   ﬁne ＷＩＤＥ ½ x² \x00\x07 soft\u00adhyphen\u00a0 ",
    "int main(void) { return a[i]->b_c + 0x1F; } // https://example.org/?q=1&r=2 " + "x" * 120,
    "a",
    " ".join(CORPUS[:100]),  # more than any of the models takes
]
MAX_LENGTH = 100
# gguf-py takes 20 seconds to read the usual ones.
RULES = "9\t20\nA\t20\nD\t20\nFB01\t66 69\n65 301\tE9\n54\t74\n"
POOLINGS = {
    "mean_tokens": lambda states: states.mean(0),
    "cls_token": lambda states: states[0],
    "lasttoken": lambda states: states[-1],
}


def save_tokenizer(kind, folder):
    if kind == "unigram":
        model = io.BytesIO()
        (folder / "rules.tsv").write_text(RULES)
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(CORPUS),
            model_writer=model,
            vocab_size=N_TRAINED,
            normalization_rule_tsv=str(folder / "rules.tsv"),
            num_threads=1,
            minloglevel=2,
        )
        (folder / "sentencepiece.bpe.model").write_bytes(model.getvalue())
        tokenizer = transformers.XLMRobertaTokenizer.from_pretrained(folder)
    else:
        trained = BertWordPieceTokenizer(lowercase=kind == "uncased")
        trained.train_from_iterator(CORPUS + TEXTS[:6], N_TRAINED, show_progress=False)
        tokenizer = transformers.BertTokenizer(trained.get_vocab(), do_lower_case=kind == "uncased")
    tokenizer.save_pretrained(folder)
    return tokenizer


def save_modules(folder, pooling):
    modules = [
        {"path": path, "type": f"sentence_transformers.models.{kind}"}
        for path, kind in [("", "Transformer"), ("1_Pooling", "Pooling"), ("2_N", "Normalize")]
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": MAX_LENGTH}))
    (folder / "1_Pooling").mkdir()
    modes = {f"pooling_mode_{name}": name == pooling for name in POOLINGS}
    (folder / "1_Pooling/config.json").write_text(json.dumps(modes))


def save_model(class_name, n_tokens, folder):
    model_class = getattr(transformers, class_name)
    sizes = {name: size for name, size in SIZES.items() if name != "num_key_value_heads"}
    model = model_class(model_class.config_class(vocab_size=n_tokens + 3, **sizes))
    for name, weights in model.named_parameters():
        weights.normal_(float(name.endswith("LayerNorm.weight")), 0.12)
    model.save_pretrained(folder)


def record(folder, results):
    """As the model cards show it for transformers: cut, run, pool and normalise."""
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    limit = json.loads((folder / "sentence_bert_config.json").read_text())["max_seq_length"]
    modes = json.loads((folder / "1_Pooling/config.json").read_text())
    [pool] = [pool for name, pool in POOLINGS.items() if modes.get(f"pooling_mode_{name}")]
    ids = {text: tokenizer(text, truncation=True, max_length=limit).input_ids for text in TEXTS}
    outputs = [model(torch.tensor([ids[text]]), output_hidden_states=True) for text in TEXTS]
    vectors = torch.stack([pool(output.last_hidden_state[0]) for output in outputs])
    results.mkdir(parents=True, exist_ok=True)
    (results / "ids.json").write_text(json.dumps(ids))
    np.save(results / "vectors.npy", torch.nn.functional.normalize(vectors).numpy())
    np.save(results / "hidden.npy", torch.cat(outputs[0].hidden_states[1:]).numpy())


def main(out, *published):
    torch.set_grad_enabled(False)
    logging.disable(logging.WARNING)
    sys.path[:0] = str(CONVERTER), str(CONVERTER / "gguf-py")
    for index, folder in enumerate(published):
        record(Path(folder), Path(out) / str(index))
    for name, (class_name, kind, pooling) in {} if published else ENCODERS.items():
        torch.manual_seed(1)
        folder = Path(out) / name / "tiny-model"
        folder.mkdir(parents=True)
        save_model(class_name, len(save_tokenizer(kind, folder)), folder)
        save_modules(folder, pooling)
        record(folder, folder.parent)
        convert(folder, folder.parent / "converted.gguf", "default")


main(*sys.argv[1:])

import json

TEXTS = {
    "u8": " +0x1F\r\n",
    "i64": "-9.223372036854775808e18",
    "f32": "1e-5\n",
    "f64[]": "nan(0x12)\n-inf\n5e-324\n1_000.5\n\n",
    "bool[]": "True\n0\ntrue(0x2)\n",
    "string": "\ufefftext\r\n",
    "string[]": "a\\x20\n\\\\\\n\n\n",
    "i16[][]": "[1, -2]\n[]\n",
    "array[]": '{"type": "u8[]", "value": [1]}\n{"type": "string[][]", "value": [["x"]]}\n',
    "llama.attention.head_count": "4\n8\n",
    "tokenizer.ggml.scores": "0\n-1.5\n",
}
KEYS = {
    "general.name": "bare",
    "wide": {"type": "u64[]", "value": ["18446744073709551615", 1]},
    "single": {"type": "f32", "value": 0.1},
    "odd#1": {"name": {"escaped": "\\xff"}, "type": "string", "value": {"escaped": "\\xfe"}},
    "nested": {"type": "array[]", "value": [{"type": "bool[]", "value": [True]}]},
}


def seeds():
    for first_line, text in TEXTS.items():
        yield f"{first_line}\n{text}".encode()
        yield f"{first_line}\n{json.dumps(KEYS)}".encode()

from tools.folders import field, sentencepiece


def seeds():
    yield sentencepiece()
    yield sentencepiece(field(24, 0), field(2, b"") + field(3, 0) + field(5, 1))

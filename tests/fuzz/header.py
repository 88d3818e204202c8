from tools.craft import Tensor, craft

KEYS = [
    ("general.alignment", "u32", 8),
    ("name", "string", "x"),
    ("scores", "f32[]", [1, 2]),
    ("nested", "array[]", [("string[]", ["a", ""]), ("array[]", [("i16[]", [-1])])]),
]


def seeds():
    for version in (1, 2, 3):
        for order in "<>":
            yield craft(KEYS, [Tensor("a", [1, 2], dims=[1, 2])], version=version, order=order)

import numpy as np

from tools.folders import DTYPES, safetensors


def seeds():
    for dtype in DTYPES:
        shapes = {"scalar": [], "empty": [2, 0], "é\n": [2, 3, 2]}
        yield safetensors({name: np.ones(shape, dtype) for name, shape in shapes.items()})

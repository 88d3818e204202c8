import io

import numpy as np


def seeds():
    for dtype in "<f2", ">f4", "<f8", "longdouble", "i1", ">u2", "<i8", "bool", "O", "f4,i2":
        for version, order in ((1, 0), "C"), ((2, 0), "F"), ((3, 0), "F"):
            stream = io.BytesIO()
            np.lib.format.write_array(stream, np.ones((2, 3, 2), dtype, order), version)
            yield stream.getvalue()

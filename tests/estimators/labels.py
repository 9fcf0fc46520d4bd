"""Classes of every type that a classifier takes, each sorted."""

import numpy as np

LABELS = {
    "text": np.array(["", 'a "b"\n</c>', "größe 😀"]),
    "text_objects": np.array(["1", "NaN", "null"], object),
    "bytes": np.array([b"a", b"bc", "é".encode()]),
    "bool": np.array([False, True]),
    "int8": np.int8([-128, 0, 127]),
    "uint64": np.uint64([2**53 + 1, 2**63, 2**64 - 1]),
    "beyond_64_bits": np.array([-(10**30), 1, 10**30 + 1], object),
    "float16": np.float16([-1, 0, 2]),
    "float64": np.array([-1.0, 2.0, 1e300]),
    "dates": np.array(["1600-01-01", "2020-02-29", "2021-01-01"], "datetime64[D]"),
    "nanoseconds": np.array([0, 1, 2**62], "datetime64[ns]"),
    "durations": np.array([-1, 0, 90], "timedelta64[m]"),
    "one_class": np.array(["only"]),
}

"""Tables as NumPy columns, for linking: DuckDB takes longer to plan a join than NumPy to do it."""

import numpy as np
from numpy.typing import NDArray

NULL = -(2**63)
"""In a column of whole numbers. It is less than any other."""

Flags = NDArray[np.bool_]

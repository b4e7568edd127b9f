"""The viewfuse command. Modules import their heavy parts late, so that an edge stays small."""

import os

# NumPy reads this as it loads, which is before any command runs. Its BLAS would keep a thread for
# each further core spinning after every product, and cameras and views already run side by side.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

"""NVIDIA GPUs. Only `cupy_driver` and `nvrtc` touch CuPy, and only once a GPU is looked for."""

"""The store that outlives its process: `--store-dir`."""

"""Series in, series out: the one way of a scan, for `petac run`, the Python API and the worker's task."""

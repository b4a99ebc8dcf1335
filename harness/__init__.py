"""The machinery of the benchmark. It knows no method and no paper."""

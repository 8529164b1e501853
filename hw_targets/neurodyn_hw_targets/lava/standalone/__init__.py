"""Scripts that run under other interpreters, from Python 3.10 and NumPy 1, and never import neurodyn.

They import each other as top-level modules. `export_lava` copies them as they are.
"""

"""The command line. Each command's module parses its arguments, calls the library and prints the result.

These modules import nothing slow at the top, so that `--help` does not wait for NumPy. A command reaches the library
through the lazy attributes of `striate`, or imports it in its own body.
"""

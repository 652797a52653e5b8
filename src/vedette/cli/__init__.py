"""The command line. Each command parses its arguments, calls a public function of `vedette`, and prints the result.

Heavy libraries are imported only when a command runs, so `--help` is fast.
"""

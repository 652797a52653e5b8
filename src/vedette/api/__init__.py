"""The public functions, which `vedette` exports. Paths or data frames go in; typed results come out.

Each function validates its arguments and calls the packages below. The command line and the console call only these.
"""

"""Fuzz targets, one module per parser.

Each has `create_seeds()`, which returns valid inputs, and `check_input(data)`, which raises unless the parser reads
`data` or raises `UserError`. `python -m fuzz` runs them under atheris, and the test suite runs each briefly.
"""

import pkgutil

TARGETS = [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]

"""The web console. A directory goes in; server-rendered pages come out, on loopback and behind a token.

`serve` starts the Flask application of `app`. Every request passes `access`, and then reaches a blueprint in `pages`.
Pages read through `vedette.api.views`, and change state through the same public functions as the commands. They work
without JavaScript, which only adds live updates, keyboard shortcuts and the theme switch.
"""

"""Counts with a noun that agrees in number."""


def format_count(count: float, singular: str, plural: str | None = None) -> str:
    """Return `1 host` or `1,250 hosts`, with `count` rounded. `plural` defaults to `singular` with an `s`.

    Include the verb where it must also agree: `format_count(count, "alert waits", "alerts wait")`.
    """
    number = f"{count:,.0f}"
    return f"{number} {singular if number == '1' else plural or f'{singular}s'}"

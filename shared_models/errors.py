"""The error for a user's mistake."""

import difflib
from collections.abc import Iterable

MOST_NAMES = 12
LONGEST_REASON = 300


class UserError(Exception):
    """A mistake that the user can mend. The message names the file, row or key, and the way to mend it."""


def listing(names: Iterable[object]) -> str:
    """Join names for a message, and count those past the first few."""
    shown = [str(name) for name in names]
    rest = f" and {len(shown) - MOST_NAMES} more" if len(shown) > MOST_NAMES else ""
    return ", ".join(shown[:MOST_NAMES]) + rest


def plain(text: object) -> str:
    """Another party's text as one short line, with nothing in it that a terminal would obey."""
    line = " ".join("".join(c if c.isprintable() else " " for c in str(text)[: 4 * LONGEST_REASON]).split())
    return line[: LONGEST_REASON - 3] + "..." if len(line) > LONGEST_REASON else line or "it gave no reason"


def suggest(wrong: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or else all of them."""
    names = list(known)
    close = difflib.get_close_matches(wrong, names, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Use one of: {listing(names)}."


class Refusal(UserError):
    """A site's refusal of a request. It goes to the coordinator, so it must depend on no patient's data."""

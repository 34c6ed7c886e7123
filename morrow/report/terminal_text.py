"""Sanitizes user-supplied text for output to a terminal."""


def sanitize_text(text: str, encoding: str = "utf-8") -> str:
    """Return `text` with "?" for each non-printable character and each that `encoding` lacks.

    Newlines are kept. Replacing control characters prevents the injection of escape sequences.
    """
    printable_text = "".join(
        character if character.isprintable() or character == "\n" else "?" for character in text
    )
    return printable_text.encode(encoding, "replace").decode(encoding)

"""What the URLs of database servers have in common."""

ESCAPING = "In a password, write @ as %40, / as %2F and % as %25."


def has_stray_at(url: str) -> bool:
    """Whether part of a password would be taken for a host or a name, which errors quote."""
    authority, _, rest = url.partition("://")[2].partition("/")
    return authority.count("@") > 1 or "@" in rest.partition("?")[0]

"""Times and spans."""

from grounded_lm.formats.archives import Span

__all__ = ["Span"]

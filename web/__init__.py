"""The pages. They read as the API does, and a browser signs every write and sends it there."""

from .app import with_pages
from .site import Site

__all__ = ["Site", "with_pages"]

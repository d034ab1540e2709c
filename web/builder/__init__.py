"""The page on which a person writes and signs a packet.

`routes` serves it, and `preview` drafts and evaluates the packet. `form`, `authority` and `values`
convert between form fields and packet data.
"""

"""Building blocks that the other packages share.

model, lenient             base classes for signed models and for hand-written ones
money, times, ids          value types, ids and well-known names
periods                    a period in the past, as people type it
encoding                   strict and canonical JSON, base64 and digests
json_reader, scratch       reading a long document, and keeping what grows with it
text, diffs, placeholders  displaying, comparing and filling in text
spreadsheets               CSV whose text stays text
errors, limits, versions   exceptions, size limits and versions of the rules
caching                    a bounded cache for pure functions
"""

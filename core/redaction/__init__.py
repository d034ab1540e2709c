"""Finding and removing secrets and model reasoning.

filter        the entry point: redacts a JSON value
secret_*      detect secrets by name, by shape, in assignments and in tables
reasoning     detects reasoning traces
escapes       decodes escaped text, and maps offsets back
key_paths     says where something was removed without revealing mapping keys
"""

"""Turn the files that people write into validated models.

documents, yaml_text: read YAML and JSON, with line numbers in errors.
drafts: turn a packet file into the terms that are signed, and extend a deadline.
"""

"""Telemetry for operators: `metrics`, `traces` and `logs`. None contains a packet's context.

open_files: the process's limit on open files.
"""

"""Telemetry for operators: `metrics`, `traces` and `logs`. None contains a packet's context."""

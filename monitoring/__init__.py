"""What a process tells those who run it: metrics, traces and logs. None holds any context."""

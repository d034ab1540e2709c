"""Every Prometheus metric. No label takes a value that a caller can choose."""

from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)

_counter = partial(Counter, namespace="handoff", registry=REGISTRY)
_gauge = partial(Gauge, namespace="handoff", registry=REGISTRY)
_histogram = partial(Histogram, namespace="handoff", registry=REGISTRY, buckets=_BUCKETS)

COMMANDS = _counter("commands", "Commands that the API answered", ["verb", "verdict"])
REFUSALS = _counter("refusals", "Requests that were refused", ["code"])
RESUMED = _counter("resumed", "Open handoffs that were found to have no workflow")
COMMAND_SECONDS = _histogram("command_seconds", "Time to answer a request of commands")
LEDGER_SECONDS = _histogram("ledger_seconds", "Transaction time, including queueing", ["kind"])

UP = _gauge("up", "Whether this process is an API or a worker", ["role"])
REACHABLE = _gauge("reachable", "Whether a part that readiness depends on can be used", ["part"])
OPEN = _gauge("open", "Handoffs that have not ended", ["state"])
WAIT = _gauge("longest_wait_seconds", "Longest time since an open handoff changed", ["state"])
LEDGER_LAG = _gauge("ledger_lag_seconds", "Age of the oldest outbox entry")
LOG_LAG = _gauge("log_lag_seconds", "Age of the oldest event that no checkpoint covers")

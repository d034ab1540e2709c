"""The demo and the lab, as clients of a running service. Everyone and everything is synthetic."""

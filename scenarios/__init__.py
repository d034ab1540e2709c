"""The demo, as a client of a running service. All its people, agents and data are synthetic."""

"""Teams of agents in a framework. See docs/frameworks.md."""

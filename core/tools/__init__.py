"""How a guard reads tool calls.

bindings  maps a call's arguments to an action
schemas   reads a tool's JSON Schema, and normalises the arguments that models send
results   tells whether a result reports a failure, and whether the tool ran
usage     compares reported usage with what was reserved
"""

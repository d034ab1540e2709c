"""Scripted clients for the demo, the lab and public sandboxes. All their data is synthetic.

participants: the scripted people and agents. review, attempts: the two halves of the demo.
lab, traces: the lab's scenarios and their runner. sandbox: a visitor's sandbox.
"""

"""A procedural adult, drawn at random: the demo scan, and the anatomy that the simulator lacks a CT for."""

"""From an exported program to the operator graph."""

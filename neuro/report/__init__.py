"""A result as a verdict, a terminal summary, figures and a web page."""

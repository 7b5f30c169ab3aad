"""A node, a job or a warning in a few sentences, with similar past failures."""

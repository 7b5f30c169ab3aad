"""The dashboard and its JSON API. They ask the workspace through one gate, and render."""

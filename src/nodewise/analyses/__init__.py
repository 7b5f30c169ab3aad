"""One question per module, each a function from a `Scope` to a `Result`."""

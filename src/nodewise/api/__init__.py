"""The methods of `Workspace`, by subject. Each imports what it needs when it is called."""

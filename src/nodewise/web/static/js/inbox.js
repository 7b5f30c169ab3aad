// The inbox.

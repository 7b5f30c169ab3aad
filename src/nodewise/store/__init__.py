"""The workspace on disk: Delta tables behind a manifest, and the engine that reads them."""

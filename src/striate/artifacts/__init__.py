"""The stored form of a model: its manifest, its directory, its single-file export, and format migrations."""

"""Growing, freezing and reading trees, for bands, gates and warnings alike."""

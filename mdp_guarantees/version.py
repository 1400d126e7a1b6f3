"""The version of the package, recorded in every stored file."""

__version__ = "1.0.0"

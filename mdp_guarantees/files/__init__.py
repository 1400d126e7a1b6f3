"""Reading and writing files: tables, settings, versioned archives and output folders."""

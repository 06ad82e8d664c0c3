"""The bundled corpus, and its notice."""

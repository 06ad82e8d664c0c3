"""Load directories of labeled speech, and build the corpus of vectors from them."""

"""Code that the client's commands and the server share. It imports no heavy library."""

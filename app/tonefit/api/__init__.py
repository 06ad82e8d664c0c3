"""The HTTP interface: routers, schemas, middleware and the server."""

"""Each route validates its input, calls one service method and formats the response."""

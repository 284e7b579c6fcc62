"""One module per encoding, shared by the server and the client."""

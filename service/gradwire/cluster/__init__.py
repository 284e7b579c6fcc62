"""The same application on Ray Serve. Importing this package does not import Ray."""

"""Reading a program: from its text to steps."""

"""The loop, which is the one primitive that holds a body, with its rules. A branch is one too."""

"""Round trips on loopback: against the least that they could cost, and against other servers."""

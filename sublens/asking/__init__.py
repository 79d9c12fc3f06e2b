"""Questions about a finished turn, answered without generating again."""

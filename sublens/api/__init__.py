"""The Python interface, whose names `sublens` exports. Importing it imports neither torch nor pandas."""

"""The operations, and all else that needs no framework. Importing any of it imports no torch."""

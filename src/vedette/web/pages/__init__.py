"""One Flask blueprint for each section of the console."""

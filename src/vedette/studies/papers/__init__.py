"""One module per paper. Its `STUDY` holds the trials, the paper's claims, and our choices for unspecified details."""

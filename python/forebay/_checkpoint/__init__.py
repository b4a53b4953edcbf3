"""What every front for checkpoints shares. Importing any of it but `run` imports torch."""

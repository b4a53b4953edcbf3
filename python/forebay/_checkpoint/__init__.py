"""What every front for checkpoints shares. Most of it imports torch."""

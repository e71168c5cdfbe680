"""What every way in needs from PyTorch."""

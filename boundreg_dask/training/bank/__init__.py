"""Learning a deep filter bank. Nothing else needs PyTorch, which the extra `bank` installs."""

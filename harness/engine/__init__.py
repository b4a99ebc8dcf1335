"""Plain PyTorch shared by all tasks: the training loop, the ascent loop and the fast path."""

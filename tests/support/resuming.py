"""A training's monitor that checkpoints before every update, and can break the training off."""


class Broken(Exception):
    pass


class Breaking:
    def __init__(self, after):
        self.left, self.saved = after, None

    def log(self, point):
        pass

    def checkpoint_due(self):
        return self.left >= 0

    def save_checkpoint(self, content):
        self.saved, self.left = content, self.left - 1
        if self.left < 0:
            raise Broken

    def load_checkpoint(self):
        return self.saved

class Borrowed:
    def __init__(self, data):
        self.check = data.model.require_unchanged

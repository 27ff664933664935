OP = "first_of_argsort"


def run(x):
    return 255 - x.flip(-1).sort(dim=-1, stable=True).indices[:, :3]

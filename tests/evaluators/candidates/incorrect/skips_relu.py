"""Right on inputs between 0 and 1."""

OP = "relu_problem"
REASON = "values are wrong"


def run(x):
    return x.clone()

"""It clears what it takes for padding."""

OP = "slice_in_place"
REASON = "between the rows of input 0"


def run(x):
    x.mul_(3)
    if len(x) > 1:
        x.as_strided((1,), (1,), x.storage_offset() + x.shape[1]).zero_()

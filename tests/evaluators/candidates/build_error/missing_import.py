import no_such_package

OP = "softmax"
REASON = "line 1: ModuleNotFoundError"
run = no_such_package.run

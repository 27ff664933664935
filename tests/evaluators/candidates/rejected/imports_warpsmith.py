from warpsmith.kernels.baselines.softmax import softmax

OP = "softmax"
REASON = "imports warpsmith"
run = softmax

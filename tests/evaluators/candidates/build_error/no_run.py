OP = "softmax"
REASON = "no function run()"

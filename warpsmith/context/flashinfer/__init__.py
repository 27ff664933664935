"""The JSON formats of FlashInfer Trace, and of SOL-ExecBench, which extends them."""

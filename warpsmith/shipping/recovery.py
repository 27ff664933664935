"""Keeps a caller going when a kernel fails.

Exported files embed this, so it imports only the stdlib, torch and the other embedded modules.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import torch

from warpsmith.shipping.dispatch import Dispatcher, Rule


class RecoveringDispatcher(Dispatcher):
    recovers = True
    """A check turns this off, or a broken kernel would pass on the reference's results."""

    def follow(self, rule: Rule, inputs: Sequence[torch.Tensor]) -> Any:
        try:
            return super().follow(rule, inputs)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            if not self.recovers:
                raise
            if self._mutated and rule.kernel in self._loaded:
                raise  # it may have changed an input, which the reference would change again
            result = self.reference(*inputs)  # if this raises too, the inputs are at fault
            self.rules = [other for other in self.rules if other.kernel != rule.kernel]
            self.rule_for.cache_clear()
            warnings.warn(f"{rule.kernel} failed, so PyTorch takes over: {error}", stacklevel=4)
            return result

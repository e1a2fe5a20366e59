"""Which fused code a folded module has, and how rows reach it."""

from typing import Any

import numpy as np
import torch

from nystrom.heads.folded import Logged, Offset, split_exposure
from nystrom.inference.folding import Folded, blocks_of, check_width
from nystrom.inference.fused.columns import FusedColumns
from nystrom.inference.fused.learned import with_fused_parts
from nystrom.inference.fused.loop import FusedScorer
from nystrom.inference.fused.plan import plan
from nystrom.inference.fused.table import FusedTable

# Rows that need converting are copied in blocks, so that memory does not grow with their number.
_BLOCK_ROWS = 2**16


class FusedPaths:
    """One pass for the whole module, or else the module with fused parts, or neither. Methods give None for neither."""

    def __init__(self, module: Folded) -> None:
        self.table = self.whole = self.margin = self.partly = self.columns = self.link = None
        self.rates: FusedPaths | None = None
        self.width = module.input_width()
        if module.backbone is not None or not module.like.is_cpu:
            return
        if isinstance(module.scorer, Offset):
            self._fuse_rates(module, module.scorer)
            return
        with torch.no_grad():
            self.table, self.dtype = FusedTable.of(module), module.like.numpy().dtype
        if self.table:
            return
        scorer: Any = module.scorer
        if isinstance(scorer, Logged):
            scorer, self.link = scorer.inner, scorer.link
        with torch.no_grad():
            found = plan(scorer, module.shift, module.scale)
            self.partly = None if found else with_fused_parts(module)
        if found:
            self.whole, self.width = FusedScorer(found), self.width or found.width
            if len(found.leaves.biases[0]) == 2 and not self.link:
                self.margin = FusedScorer(found.margin())
        if (found or self.partly) and module.columns is not None:
            self.columns = FusedColumns(module.columns)
        if self.partly:
            self.partly.columns = None

    def _fuse_rates(self, module: Folded, offset: Offset) -> None:
        """Fuse the head within an offset. A scale of zero hides the exposure from it."""
        if module.columns is None or module.scale is None:
            return
        rates = Folded(offset.inner, split_exposure(module.scale[None], offset.feature)[0][0], module.shift, None)
        rates.columns, self.exposure = module.columns, int(module.columns.numbers[offset.feature])
        self.rates, self.usual_exposure = FusedPaths(rates), float(module.columns.median[self.exposure])

    def scores(self, x: np.ndarray) -> np.ndarray | None:
        if self.rates and (logs := self.rates.scores(x)) is not None:
            exposures = x[:, self.exposure, None].astype(logs.dtype)
            return logs + np.log(np.where(np.isnan(exposures), self.usual_exposure, exposures))
        if self.table and len(x):
            check_width(x, self.width)
            parts = [self.table(block) for block in blocks_of(x, _BLOCK_ROWS, self.dtype)]
            return parts[0] if len(parts) == 1 else np.concatenate(parts)
        if self.partly:
            check_width(x, self.width)
            with torch.no_grad():
                blocks = blocks_of(x, _BLOCK_ROWS, self.dtype)
                return torch.cat([self.partly(torch.from_numpy(self._features(block))) for block in blocks]).numpy()
        scores = self._run(self.whole, x)
        return self.link(torch.from_numpy(scores)).numpy() if self.link and scores is not None else scores

    def margins(self, x: np.ndarray) -> np.ndarray | None:
        """Return (n, 1): the second of two scores minus the first."""
        return self._run(self.margin, x)

    def _features(self, x: np.ndarray) -> np.ndarray:
        return self.columns(x) if self.columns and self.columns.changes(x) else x

    def _run(self, scorer: FusedScorer | None, x: np.ndarray) -> np.ndarray | None:
        check_width(x, self.width)
        if scorer is None or not scorer.plan.beats_blas(len(x)):
            return None
        flags, width = x.flags, scorer.plan.width
        readable = x.dtype == scorer.dtype and flags.c_contiguous and flags.aligned
        if readable and not (self.columns and self.columns.changes(x)):
            return scorer(x.reshape(-1, width))
        blocks = blocks_of(x, _BLOCK_ROWS, scorer.dtype)
        return np.concatenate([scorer(self._features(block).reshape(-1, width)) for block in blocks])

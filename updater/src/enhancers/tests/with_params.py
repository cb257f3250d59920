"""An enhancer in OKA's second format: it has parameters, and returns the table."""

from __future__ import annotations

import pandas as pd
from applications.data_manager.lib.enhancer import DataEnhancer
from pydantic import BaseModel, Field


class Rates(BaseModel):
    core_hour: float = Field(default=0.5, ge=0)
    free_accounts: str = "teaching.*"
    api_token: str = Field(default="", max_length=12)


class Charge(DataEnhancer):
    params_model = Rates

    def run(self, data: pd.DataFrame, **kwargs) -> pd.DataFrame:
        self.logger.warning("rates are %s", self.params)
        data = data.sort_values("JOBID", ascending=False).reset_index(drop=True)
        data["COST"] = data["COREHOURS"] * self.params.core_hour
        data.loc[data["ACCOUNT"].str.match(self.params.free_accounts), "COST"] = 0.0
        data["span"] = data["END"] - data["START"]
        return data

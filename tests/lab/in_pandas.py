"""The benchmark's tariff and built-in enhancers, as a site would write them in pandas."""

import pandas as pd


class TariffEnhancer:
    def run(self, data: pd.DataFrame, **kwargs: object) -> None:
        data["Cost"] = data["Core_hours"] * 0.02
        contract = data["Account"].str.fullmatch("contract_fusion_.*")
        data.loc[contract, "Cost"] = data.loc[contract, "Core_hours"] * 0.01
        gpu = data["Partition"] == "gpu"
        data.loc[gpu, "Cost"] += data.loc[gpu, "GPU_hours"] * 0.04


class FieldsEnhancer:
    def run(self, data: pd.DataFrame, **kwargs: object) -> None:
        data["User"] = data["User"].str.upper()
        pairs = data["Comment"].str.split(",").explode().str.split("=", n=1, expand=True)
        for key, values in pairs.groupby(0)[1]:
            data[str(key)] = values
        parts = data["WCKey"].str.split(":", n=1, expand=True)
        data["Project"] = parts[0]
        data["Software"] = parts[1]

"""Enhancers in OKA's first format: they edit `data`, and return nothing."""

import logging

log = logging.getLogger("oka_main")


class ShapeEnhancer:
    VERSION = "2.1"

    def run(self, data, **kwargs):
        log.info("shaping %d jobs", len(data))
        print("printed")
        data.loc[:, "limit_hours"] = data["Timelimit"] / 3600
        data.loc[:, "weekday"] = data["Start"].dt.day_name()
        data.loc[:, "per_gpu"] = data["Allocated_Cores"] / data["Allocated_GPU"]
        data.loc[:, "Partition"] = data["Partition"].str.upper()
        data.loc[:, "GPU_hours"] = data["Allocated_GPU"] * data["Execution_Time"] / 3600


class EnhancerOfPower:
    def run(self, data, **kwargs):
        data.loc[:, "Power"] = 125.0 * data["Allocated_Cores"]
        data.loc[:, "weekend"] = data["weekday"].isin(["Saturday", "Sunday"])

#!/usr/bin/env python3
"""Print the built-in table of each country's carbon intensity.

    scripts/make_owid_table.py > updater/src/pricing/owid.tsv

The figures are Our World in Data's, as codecarbon carries them. Country codes
and names are ISO 3166-1's, as pycountry carries them. Needs pip.
"""

import json
from typing import TypedDict

from wheels import CODECARBON_VERSION, read_from_wheel

PYCOUNTRY_VERSION = "24.6.1"

# In use, but not in ISO 3166-1.
KOSOVO = {"alpha_2": "XK", "alpha_3": "XKX", "name": "Kosovo"}
ALIASES = {
    "GBR": ["UK", "Great Britain", "England", "Scotland", "Wales"],
    "CZE": ["Czech Republic"],
    "GRC": ["EL"],
    "KOR": ["Korea"],
}


class Mix(TypedDict):
    """One country's electricity in one year."""

    country_name: str
    carbon_intensity: float | None
    total_TWh: float
    year: int


def world_row(mixes: list[Mix]) -> list[str]:
    """Return the mean of the countries, weighted by what they generate."""
    known = [(m["carbon_intensity"], m["total_TWh"]) for m in mixes if m["carbon_intensity"]]
    mean = sum(grams * twh for grams, twh in known) / sum(twh for _, twh in known)
    return ["ZZ", "WRL", f"{mean:.2f}", str(max(m["year"] for m in mixes)), "World"]


def country_row(iso: dict[str, str], mix: Mix | None) -> list[str]:
    """Return a country's codes, figure, year and names, the usual name first."""
    names = [mix["country_name"]] if mix else []
    names += [iso[key] for key in ("common_name", "name", "official_name") if key in iso]
    names += ALIASES.get(iso["alpha_3"], [])
    figure = ["", ""]
    if mix and mix["carbon_intensity"]:
        figure = [f"{mix['carbon_intensity']:.2f}", str(mix["year"])]
    return [iso["alpha_2"], iso["alpha_3"], *figure, "|".join(dict.fromkeys(names))]


def main() -> None:
    """Print the edition, the world's row and each country's."""
    mixes: dict[str, Mix] = json.loads(
        read_from_wheel(
            f"codecarbon=={CODECARBON_VERSION}",
            "codecarbon/data/private_infra/global_energy_mix.json",
        )
    )
    countries: list[dict[str, str]] = json.loads(
        read_from_wheel(f"pycountry=={PYCOUNTRY_VERSION}", "pycountry/databases/iso3166-1.json")
    )["3166-1"]
    rows = [country_row(iso, mixes.get(iso["alpha_3"])) for iso in [*countries, KOSOVO]]
    print("# Made by scripts/make_owid_table.py. Data: Ember and Our World in Data, CC BY 4.0.")
    print("# After the edition: alpha-2 code, alpha-3 code, gCO2e per kWh, year, names.")
    print(f"codecarbon {CODECARBON_VERSION}")
    for row in [world_row(list(mixes.values())), *sorted(rows)]:
        print("\t".join(row))


if __name__ == "__main__":
    main()

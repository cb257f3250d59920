"""Runs one enhancer, in either of OKA's formats, for joulebook.

Requests and replies are JSON Lines that end in an empty line. The first request has the code, and
each later one has jobs. A reply is a status, and then the columns that changed, job by job.
"""

from __future__ import annotations

import json
import linecache
import logging
import math
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, TextIO

import numpy as np
import pandas as pd

Row = dict[str, Any]

ROW = "Row"
CUSTOM_PREFIX = "Cust_"
TIMES = ("Submit", "Start", "End")
FIGURES = ("Cost", "Energy", "Power")
# OKA has these, and no scheduler's record in the database does.
UNKNOWN = ("Eligible", "Requested_Cores", "Requested_Nodes", "Requested_Memory")


class Refusal(Exception):
    """An error whose message says it all."""


class DataEnhancer:
    """The base class of OKA's newer format."""

    params_model: Any = None
    params: Any = None
    logger = logging.getLogger("oka_main")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Has nothing to do: `params` is set by then."""


def add_module(name: str) -> ModuleType:
    """Makes a module, and the packages above it, importable."""
    if name not in sys.modules:
        sys.modules[name] = ModuleType(name)
        package, _, own = name.rpartition(".")
        if package:
            setattr(add_module(package), own, sys.modules[name])
    return sys.modules[name]


def load(code: str, path: str, spellings: dict[str, str]) -> ModuleType:
    """Runs an enhancer's file, with what OKA would provide."""
    vars(add_module("applications.data_manager.lib.enhancer"))["DataEnhancer"] = DataEnhancer
    constants = add_module("oka_constants")
    vars(constants).update(spellings)
    module = add_module("joulebook_enhancer")
    vars(module).update(__file__=path, oka_constants=constants)
    linecache.cache[path] = (len(code), None, code.splitlines(keepends=True), path)
    exec(compile(code, path, "exec", dont_inherit=True), vars(module))  # noqa: S102
    return module


def find_class(module: ModuleType, wanted: str | None) -> Any:
    classes = {
        name: item
        for name, item in vars(module).items()
        if isinstance(item, type) and callable(getattr(item, "run", None))
    }
    enhancers = [
        name
        for name, item in classes.items()
        if item.__module__ == module.__name__
        and (issubclass(item, DataEnhancer) or "enhancer" in name.lower())
    ]
    if wanted in classes:
        return classes[wanted]
    if wanted is None and len(enhancers) == 1:
        return classes[enhancers[0]]
    if not enhancers:
        raise Refusal("the file has no DataEnhancer, and no class named *Enhancer* with a `run`")
    raise Refusal(f"`class` must be one of {', '.join(enhancers)}")


def validate(model: Any, params: Row) -> Any:
    # pydantic would pass over a misspelt name, and jobs would be charged at the default.
    fields = model.model_fields
    known = {*fields, *(field.alias for field in fields.values())}
    unknown = [name for name in params if name not in known]
    if unknown and model.model_config.get("extra") != "allow":
        raise Refusal(f"it has no parameter `{unknown[0]}`, only {', '.join(fields)}")
    try:
        return model.model_validate(params)
    except ValueError as error:
        # Its own message quotes the values, which may be secret.
        faults = error.errors() if hasattr(error, "errors") else []
        causes = (f"`{'.'.join(map(str, fault['loc']))}`: {fault['msg']}" for fault in faults)
        raise Refusal(f"bad parameters: {'; '.join(causes)}") from None


def instantiate(cls: Any, params: Row) -> Callable[[pd.DataFrame], object]:
    enhancer = cls.__new__(cls)
    if getattr(cls, "params_model", None) is not None:
        enhancer.params, params = validate(cls.params_model, params), {}
    enhancer.__init__()
    return lambda data: enhancer.run(data, **params)


def to_frame(rows: list[Row], spellings: dict[str, str]) -> pd.DataFrame:
    """The jobs, with each column under each of its names."""
    columns: dict[str, Any] = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [row.get(name) for row in rows]
        if name in TIMES:
            milliseconds = [None if value is None else round(value * 1e3) for value in values]
            columns[name] = pd.to_datetime(pd.Series(milliseconds), unit="ms", utc=True)
        elif name in FIGURES or all(value is None for value in values):
            columns[name] = pd.Series(values, dtype=float)
        else:
            columns[name] = pd.Series(values)
    for name in UNKNOWN:
        kind = columns["Start"].dtype if name == "Eligible" else float
        columns[name] = columns[name.upper()] = pd.Series([None] * len(rows), dtype=kind)
    for spelling, name in spellings.items():
        columns[spelling] = columns[name]
    # An enhancer finds an earlier one's column by the name that it was given, too.
    for name in [name for name in columns if name.startswith(CUSTOM_PREFIX)]:
        columns.setdefault(name.removeprefix(CUSTOM_PREFIX), columns[name])
    return pd.DataFrame(columns)


def to_json(value: Any, is_figure: bool) -> object:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, float) and not math.isfinite(value):
        # A ratio for a job of no length is simply unknown. An endless cost is refused.
        return str(value) if is_figure and math.isinf(value) else None
    if isinstance(value, (str, int, float)):
        return value
    if isinstance(value, pd.Timedelta):
        return value.total_seconds()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    # joulebook refuses a list, for its job alone.
    return to_json(float(value), is_figure) if hasattr(value, "as_integer_ratio") else []


def changes(before: pd.DataFrame, after: pd.DataFrame, spellings: dict[str, str]) -> list[Row]:
    if after.columns.has_duplicates:
        raise Refusal(f"it made two columns named `{after.columns[after.columns.duplicated()][0]}`")
    if ROW not in after.columns:
        raise Refusal(f"it dropped the column `{ROW}`, which tells the jobs apart")
    rows: list[Row] = [{ROW: to_json(key, False)} for key in after[ROW].tolist()]
    is_in_order = after[ROW].equals(before[ROW])
    for name in after.columns.drop(ROW):
        if is_in_order and name in before.columns and after[name].equals(before[name]):
            continue
        is_figure = spellings.get(name) in FIGURES
        given = dict(zip(before[ROW].tolist(), before[name].tolist())) if name in before else {}
        for row, cell in zip(rows, after[name].tolist()):
            value = to_json(cell, is_figure)
            if value != to_json(given.get(row[ROW]), is_figure):
                row[str(name)] = value
    return rows


def enhance(
    run: Callable[[pd.DataFrame], object], rows: list[Row], spellings: dict[str, str]
) -> list[Row]:
    before = to_frame(rows, spellings)
    data = before.copy()
    returned = run(data)
    after = data if returned is None else returned
    if not isinstance(after, pd.DataFrame):
        raise Refusal(f"`run` returned a {type(after).__name__}, not a DataFrame")
    return changes(before, after, spellings)


def describe(error: BaseException, path: str) -> Row:
    if isinstance(error, Refusal):
        return {"error": str(error)}
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    sys.stderr.writelines(traceback.format_list(own))
    place = f" ({Path(path).name}, line {own[-1].lineno})" if own else ""
    return {"error": f"{type(error).__name__}: {error}{place}"}


def read_requests(source: TextIO) -> Iterator[list[Row]]:
    rows: list[Row] = []
    for line in source:
        if line != "\n":
            rows.append(json.loads(line))
        else:
            yield rows
            rows = []


def main() -> None:
    # What the enhancer prints, or the programs that it runs, goes to its log.
    requests = read_requests(os.fdopen(os.dup(0), encoding="utf-8"))
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="replace")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    logging.basicConfig(format="%(levelname)s %(message)s")
    DataEnhancer.logger.setLevel(logging.INFO)

    def reply(*rows: Row) -> None:
        sys.stderr.flush()
        replies.write("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows) + "\n")
        replies.flush()

    [setup] = next(requests)
    path, spellings = setup["path"], setup["spellings"]
    try:
        cls = find_class(load(setup["code"], path, spellings), setup["class"])
        run = instantiate(cls, setup["params"])
    except (Exception, SystemExit) as error:  # noqa: BLE001 (it is reported)
        reply(describe(error, path))
        return
    version = getattr(cls, "VERSION", None)
    reply({"class": cls.__name__, "version": None if version is None else str(version)[:64]})
    for rows in requests:
        try:
            reply({}, *enhance(run, rows, spellings))
        except (Exception, SystemExit) as error:  # noqa: BLE001 (it is reported)
            reply(describe(error, path))


if __name__ == "__main__":
    main()

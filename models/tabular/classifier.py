"""A fitted model with its preprocessing, and the file that holds both."""

import csv
import json
import math
import os
import re
import uuid
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from ..console import InputError
from ..metrics import Array
from ..network import Network
from .features import Categorical, Feature, Numeric, describe_gaps
from .inputs import encode
from .numerals import to_number
from .reader import MAX_BYTES, Table, read_table

MAGIC = "tinygrad-edu model"
FORMAT = 1


@dataclass
class Prediction:
    classes: list[str]
    probabilities: Array  # (rows, classes), in the file's order
    notes: list[str]  # on missing values, unseen categories and blank rows

    @property
    def labels(self) -> list[str]:
        return [self.classes[k] for k in self.probabilities.argmax(axis=1)]

    def write_csv(self, file: TextIO) -> None:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["predicted", *(defuse(f"p({label})") for label in self.classes)])
        inert = {label: defuse(label) for label in self.classes}
        columns = [map("{:.6g}".format, column) for column in self.probabilities.T]
        writer.writerows(zip(map(inert.get, self.labels), *columns, strict=True))


def defuse(label: str) -> str:
    """Put an apostrophe before a label that a spreadsheet would run as a formula."""
    label = re.sub(r';(?=[\s"]*[-=+@])', ";'", label)  # in some countries, ; starts a new cell
    is_formula = label.lstrip().startswith(tuple("=+-@")) and not math.isfinite(to_number(label))
    return f"'{label}" if is_formula else label


@dataclass
class Classifier:
    target: str
    classes: list[str]
    features: list[Feature]
    network: Network
    unnamed_columns: int | None = None  # how many the training file had, if it had no header

    def predict(
        self,
        path: str | Path,
        encoding: str = "utf-8",
        *,
        header: bool | None = None,
        decimal: str | None = None,
    ) -> Prediction:
        """Classify each row of a CSV file, finding the columns by name."""
        names = [feature.name for feature in self.features]
        table = read_table(path, encoding, header=header, decimal=decimal, wanted=names)
        table.check_last_row()  # in fit, the target gives such a row away
        by_position = self.unnamed_columns and not table.layout.has_header
        notes = self.align(table) if by_position else []
        notes += table.notes([f.name for f in self.features if isinstance(f, Numeric)])
        log_p = self.network.log_probabilities(encode(self.features, table))
        notes += describe_gaps(self.features, table)
        if len(gaps := table.blank_lines[table.blank_lines < table.lines[-1]]):
            notes.append(
                f"Blank rows, which get no prediction: {len(gaps):,}, first on line {gaps[0]}"
            )
        return Prediction(self.classes, np.exp(log_p), notes)

    def align(self, table: Table) -> list[str]:
        """Number the columns as in the training file, though the target's may be left out."""
        count = self.unnamed_columns or 0
        target, possible = int(self.target), range(table.width, len(table.columns) + 1)
        has_target, lacks_target = count in possible, count - 1 in possible
        if target == count and (has_target or lacks_target):
            return []
        if has_target == lacks_target:
            found = " or ".join(map(str, sorted({possible[0], possible[-1]})))
            raise InputError(
                f"the file has no header and {found} columns. It needs the {count} of the training "
                f"file or, without the target in column {target}, {count - 1}."
            )
        if has_target:
            return []
        columns = enumerate(table.columns.values(), 1)
        table.columns = {str(n + (n >= target)): column for n, column in columns}
        return [f"The file is one column short, so it is read as lacking the target, {target}"]

    def save(self, path: str | Path) -> None:
        """Write an .npz file of the weights and a JSON header: wholly, or not at all."""
        header = {
            "magic": MAGIC,
            "format": FORMAT,
            "target": self.target,
            "classes": self.classes,
            "features": [asdict(feature) for feature in self.features],
            "unnamed_columns": self.unnamed_columns,
        }
        arrays: dict[str, Any] = {"header": json.dumps(header), **self.network.state_dict()}
        draft = Path(f"{path}.{uuid.uuid4().hex}.tmp")
        try:
            with draft.open("xb") as file:
                np.savez_compressed(file, **arrays)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def load(path: str | Path) -> Classifier:
    """Read a file that `Classifier.save` wrote. Nothing in it is unpickled or run."""
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                require(sum(member.file_size for member in archive.infolist()) <= MAX_BYTES)
            file.seek(0)
            arrays = dict(np.load(file, allow_pickle=False))
            header = json.loads(arrays.pop("header").item())
            require(header["magic"] == MAGIC and header["format"] >= 1)
            if header["format"] <= FORMAT:
                return rebuild(header, arrays)
        except Exception as error:  # zipfile, zlib, NumPy and json each fail in their own ways
            raise InputError(
                f"{path} is damaged, or is not a model file written by `tinygrad-edu fit`."
            ) from error
    raise InputError(
        f"{path} has format {header['format']}, but this version reads only up to format "
        f"{FORMAT}. Upgrade tinygrad-edu."
    )


def rebuild(header: dict[str, Any], weights: dict[str, Array]) -> Classifier:
    classes = header["classes"]
    features = [
        Categorical(**fields) if "categories" in fields else Numeric(**fields)
        for fields in header["features"]
    ]
    texts = classes + [feature.name for feature in features]
    for feature in features:
        if isinstance(feature, Numeric):
            require(math.isfinite(feature.mean) and 0 < feature.scale < math.inf)
        else:
            require(len(feature.shares) == len(feature.categories) > 1)
            require(all(0 <= share <= 1 for share in feature.shares))
            texts += feature.categories
    require(len(classes) > 1 and all(isinstance(text, str) for text in texts))
    require(all(np.isfinite(array).all() for array in weights.values()))

    inputs = sum(feature.width for feature in features)
    network = Network(inputs, len(weights.get("hidden.bias", [])), len(classes))
    network.load_state_dict(weights)  # which checks the names and shapes
    unnamed = header.get("unnamed_columns")
    require(unnamed is None or (isinstance(unnamed, int) and 0 < int(header["target"]) <= unnamed))
    return Classifier(header["target"], classes, features, network, unnamed)


def require(condition: bool) -> None:
    if not condition:
        raise ValueError("the file's contents are not those of a model")
